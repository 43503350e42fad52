sleep 600 &
echo $! > child.pid~ && mv child.pid~ child.pid
printf 'waiting \033[2J for ever\n'
wait
