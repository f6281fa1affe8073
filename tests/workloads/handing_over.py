"""One thread waits for a lock that another gives up."""

import threading
import time

lock = threading.Lock()


def waits():
    lock.acquire()


def gives_up():
    time.sleep(0.1)
    lock.release()


lock.acquire()
for _ in range(5):
    thread = threading.Thread(target=gives_up)
    thread.start()
    waits()
    thread.join()
