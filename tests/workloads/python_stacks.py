"""Python stacks of known shapes. The first argument names one, and the rest are its numbers."""

# Code that is made at run time is among the things under test.
# ruff: noqa: S102

import os
import sys
import threading
import time
import types
import zlib

NOISE = os.urandom(2000)


def tell():
    """Prints the caller's stack as Python sees it: `name (file:line)`, root first."""
    frames, frame = [], sys._getframe(1)
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        frames.append(f"{name} ({os.path.basename(code.co_filename)}:{frame.f_lineno})")
        frame = frame.f_back
    os.write(1, (";".join(reversed(frames)) + "\n").encode())


def rest(seconds=0.01):
    return tell() or time.sleep(seconds)


def compiled(source, name, file="made.py"):
    scope = {"rest": rest, "time": time}
    exec(compile(source, file, "exec"), scope)
    return scope.pop(name)


class Cat:
    def __init__(self):
        rest()


class Owl:
    def __init__(self, is_tired):
        if is_tired:
            rest()


class Dog:
    def __init__(self):
        self.friend = Cat()
        rest()

    @property
    def name(self):
        return rest()


def numbers():
    yield rest()
    yield from (rest() for _ in range(1))


@types.coroutine
def pause():
    yield


async def inner():
    await pause()
    rest()


async def outer():
    await inner()


def descend(depth):
    return descend(depth - 1) if depth else rest()


def assorted():
    for turns_left in reversed(range(100)):
        # The interpreter comes to specialise this call, and puts a shim under the constructor.
        Owl(not turns_left)
    rest()
    rest()
    print(Dog().name, file=sys.stderr)
    list(numbers())
    sorted([1], key=lambda _: rest())
    coroutine = outer()
    list(coroutine.__await__())
    thread = threading.Thread(target=Cat)
    thread.start()
    thread.join()
    for name in ["café", "функция", "𠮷"]:
        compiled(f"def {name}(): rest()", name, f"{name}.py")()
    # Its table of lines is larger than the kernel copies.
    compiled("def long(x):\n" + " x = x + 1\n\n" * 5000 + " rest(0.6)", "long")(0)
    try:
        raise KeyError
    except KeyError:
        rest()


async def cleans_up():
    try:
        await pause()
    except KeyError:
        rest()
        await pause()


async def delegates(depth):
    await (delegates(depth - 1) if depth else cleans_up())


def thrown(depth):
    """The exception passes through coroutines that wait, as that of a cancelled task does."""
    coroutine = delegates(depth)
    coroutine.send(None)
    coroutine.throw(KeyError())


def traced():
    """A debugger stops at each event of a generator."""

    def tracer(*_):
        rest()
        return tracer

    sys.settrace(tracer)
    list(pause())
    sys.settrace(None)


def deep(depth):
    sys.setrecursionlimit(5000)
    descend(depth)


def forks():
    for name in ["first", "second"]:
        if os.fork() == 0:
            compiled(f"def {name}(): rest()", name)()
            os._exit(0)
        os.wait()


def greenlets():
    from greenlet import greenlet

    def task():
        rest()
        main.switch()
        Cat()

    main, other = greenlet.getcurrent(), greenlet(task)
    other.switch()
    sorted([1], key=lambda _: other.switch())
    rest()


def asleep():
    print("ready", flush=True)
    threading.Thread(target=lambda: rest(600), daemon=True).start()
    sorted([1], key=lambda _: rest(600))


def reused(count):
    """Each function is freed before the next is made, and is called from a line of its own."""
    calls = "".join(f" make({n})()\n" for n in range(count))
    source = "def f{0:04}(): time.sleep(0.0002)"
    scope = {"make": lambda n: compiled(source.format(n), f"f{n:04}", f"m{n:04}.py")}
    exec(compile(f"def caller():\n{calls}", "caller.py", "exec"), scope)
    scope["caller"]()


def brief():
    time.sleep(0.00001)


def often():
    brief()


def seldom():
    brief()


def two_callers(count):
    for _ in range(count):
        often()
        often()
        often()
        seldom()


class Box:
    def __init__(self, value):
        self.value = leaf(value)


def leaf(value):
    return value + 1


def key(value):
    return Box(value).value


def sorts():
    return sorted(range(50), key=key)


def packs():
    return zlib.compress(NOISE)


def calls(milliseconds):
    end = time.thread_time() + milliseconds / 1000
    while time.thread_time() < end:
        sorts()
        sorts()
        packs()


def threads(milliseconds):
    workers = [threading.Thread(target=calls, args=[milliseconds]) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def pings(count):
    for _ in range(count):
        os.getppid()


# The kernel learns of a new interpreter within milliseconds, unless the machine is busy. A test that
# needs every stack must not race with that. This wait is no sleep, so no test takes it for one.
if sys.argv[1] != "calls":
    threading.Event().wait(0.3)
globals()[sys.argv[1]](*map(int, sys.argv[2:]))
