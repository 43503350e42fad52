#!/bin/sh
# Runs its arguments. If they match the pattern in the file "shut", it first says so, and waits for that file to go.
pattern=$(cat "$PROJECT/shut" 2>/dev/null)
case "$*" in
$pattern)
	echo $$ >"$PROJECT/arrived"
	while [ -e "$PROJECT/shut" ]; do sleep 0.05; done
	;;
esac
exec "$@"
