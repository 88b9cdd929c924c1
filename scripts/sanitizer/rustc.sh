#!/bin/sh
# Cargo runs the compiler through this for our own crates. The server brings the sanitizer's runtime.
# pgrx reads the schema from a section of statics, so those must have no gaps between them.
case " $* " in
*" build_script_build "*) exec "$@" ;;
*) RUSTC_BOOTSTRAP=1 exec "$@" -Zsanitizer=address -Cllvm-args=-asan-globals=0 ;;
esac
