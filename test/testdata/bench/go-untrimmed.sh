#!/bin/sh
# go, without the -trimpath that ko's command always adds. With it, ko would need a build cache of its own.
for argument; do
	shift
	[ "$argument" = -trimpath ] || set -- "$@" "$argument"
done
exec go "$@"
