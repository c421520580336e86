# Builds a library from many variants of one kernel, and a table that a slow script generates.
#
# `make -B -j2` is healthy. `WAIT_FOR_TABLE=1` is a fault: every object then depends on the table,
# which only one of them includes, so nothing is compiled while the script runs.
PYTHON = python3
KERNELS = $(foreach taps,10 11 12 13 14 15 16 17 18 19 20 21,kernel_$(taps).o)

libfilters.a: keywords.o $(KERNELS)
	$(AR) rcs $@ $^

keywords.h: perfect_hash.py
	$(PYTHON) $< > $@

keywords.o: keywords.h
	$(CC) -O2 -x c -c $< -o $@

kernel_%.o: kernel.c $(if $(WAIT_FOR_TABLE),keywords.h)
	$(CC) -O3 -funroll-loops -DTAPS=$* -c $< -o $@
