"""The main thread takes the stop signal, so it gives way to the thread that works."""

import os
import queue
import signal
import threading

import takeover

calls, done = queue.SimpleQueue(), queue.SimpleQueue()


def work():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    while True:
        takeover.signal_early(calls.get())
        done.put(True)


def hand_over(call):
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    calls.put(call)
    done.get()


threading.Thread(target=work, daemon=True).start()
takeover.take_over(hand_over)
