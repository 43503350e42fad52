# Runs the operator, and again on SIGHUP. It stands for Tilt's restart_process extension, which has
# to be fetched, and is no slower: it needs no file watcher, and waits for no graceful end.
trap 'kill -KILL "$operator"; restart=yes' HUP
trap 'exit 0' TERM
restart=yes
while [ "$restart" ]; do
	restart=
	/app/manager "$@" &
	operator=$!
	# The signal ends the first wait, and the second is for the ports to be free.
	wait "$operator"
	wait "$operator"
done
exit 1
