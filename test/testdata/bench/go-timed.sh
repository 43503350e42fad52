#!/bin/sh
# go, noting in the times of two files when a build begins and ends. That takes no further process.
case " $* " in
*" -n "*) ;;
" build "*)
	echo >"$0.began"
	"$BENCH_GO" "$@" || exit
	echo >"$0.ended"
	exit
	;;
esac
exec "$BENCH_GO" "$@"
