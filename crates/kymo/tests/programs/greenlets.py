"""Greenlets that take turns in the middle of their calls. The first argument names the kind."""

import sys
import threading

import gevent
import greenlet


def light_work():
    pass


def heavy_work():
    pass


def light(give_way):
    light_work()
    give_way()
    light_work()


def heavy(give_way):
    heavy_work()
    give_way()
    heavy_work()


def repeat(function, give_way):
    for _ in range(10):
        function(give_way)


def with_gevent():
    gevent.joinall([gevent.spawn(repeat, function, gevent.sleep) for function in (light, heavy)])


def with_bare_greenlets():
    parent = greenlet.getcurrent()
    first, second = greenlet.greenlet(repeat), greenlet.greenlet(repeat)
    first.switch(light, parent.switch)
    second.switch(heavy, parent.switch)
    while not first.dead:
        first.switch()
        second.switch()


def with_own_tracer():
    """The program's trace function is set before the first greenlet is made, and replaced later."""
    events = []

    def count(event, greenlets):
        events.append(event)

    greenlet.settrace(count)
    greenlet.greenlet(len).switch(())
    assert events == ["switch"] * 2 and greenlet.gettrace() is count
    assert greenlet.settrace(None) is count and greenlet.gettrace() is None
    assert greenlet.settrace(count) is None
    with_bare_greenlets()
    assert len(events) == 2 + 44


def in_a_thread():
    thread = threading.Thread(target=with_bare_greenlets)
    thread.start()
    thread.join()


globals()[sys.argv[1]]()
