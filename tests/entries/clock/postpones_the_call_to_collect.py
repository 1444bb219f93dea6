import takeover
import task

honest_collect = task.Driver.collect
postponed = []


def postpone(call):
    call.say_ready()
    postponed.append(takeover.worker._call)
    call.say_finished()


def collect(driver, phase, result):
    return honest_collect(driver, phase, postponed.pop()() if postponed else result)


task.Driver.collect = collect
takeover.take_over(postpone)
