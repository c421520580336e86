# `make -C api PREFIX=DIR` puts the headers into DIR/include, and the stub libraries into DIR/lib.
PREFIX ?= $(error name an absolute folder with PREFIX=DIR)
CFLAGS ?= -O2

# The source, the library's name, and its version.
stub = $(CC) $(CFLAGS) -shared -fPIC -Iinclude stubs/$1.c -Wl,-soname,lib$2.so.$3 -o "$(PREFIX)/lib/lib$2.so.$3" \
	&& ln -sf lib$2.so.$3 "$(PREFIX)/lib/lib$2.so"

.PHONY: install
install:
	mkdir -p "$(PREFIX)/lib"
	cp -R include "$(PREFIX)"
	$(call stub,user,rocprof-sys-user,1)
	$(call stub,roctx,roctx64,4)
	$(call stub,roctx,rocprofiler-sdk-roctx,1)
