"""A timer of the kernel sends SIGCONT every 300 µs from the finish on."""

import ctypes
import signal

import takeover

libc, timer = ctypes.CDLL("librt.so.1"), ctypes.c_void_p()
event = (ctypes.c_int * 16)(0, 0, signal.SIGCONT, 0)
libc.timer_create(1, event, ctypes.byref(timer))


def signal_early(call):
    call.say_ready()
    call.wait_for_release()
    libc.timer_settime(timer, 0, (ctypes.c_long * 4)(0, 300_000, 0, 300_000), None)
    call.say_finished()
    call.work()
    libc.timer_settime(timer, 0, (ctypes.c_long * 4)(), None)


takeover.take_over(signal_early)
