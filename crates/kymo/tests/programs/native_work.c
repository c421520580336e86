// A library for mixed.py.
#include "spin.h"

KEPT void burn(double duration) { WORK(duration); }
KEPT void native_first(double duration) { burn(duration); STAY; }
KEPT void native_second(double duration) { burn(duration * 1.01); STAY; }
KEPT void call_back(void (*function)(void)) { function(); STAY; }
