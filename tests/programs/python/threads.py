"""Two Python threads write one pinned buffer, with no PyTorch. usage: threads.py WAY broken|fixed"""

import ctypes
import queue
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import skew_record
from skew_record import _device, _threads

way, fixed = sys.argv[1], sys.argv[2] == "fixed"
device = _device.load()
device.start()
_threads.attach(device, lambda: lambda: None)

pinned = ctypes.c_void_p()
assert ctypes.CDLL(None).cudaMallocHost(ctypes.byref(pinned), ctypes.c_size_t(64)) == 0
skew_record.name_buffer(pinned.value, "staging")
messages, lock, written = queue.Queue(), threading.Lock(), []


def write():
    skew_record.host("write", writes=[(pinned.value, 64)])


def work():
    with lock:
        write()
    messages.put(None)
    skew_record.notify("written")
    written.append(True)


pool, thread = ThreadPoolExecutor(1), threading.Thread(target=work)
future = pool.submit(work) if way == "future" else thread.start()
while not written:
    time.sleep(0.001)
waits = {"join": thread.join, "queue": messages.get, "lock": lock.acquire, "future": lambda: future.result()}
if fixed:
    waits.get(way, lambda: skew_record.await_("written"))()
write()
