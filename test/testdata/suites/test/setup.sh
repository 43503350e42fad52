set -e
[ -z "$BROKEN" ] || { echo "the compiler is missing"; exit 1; }
mkdir -p bin
echo 'kubectl get widget "$1" -o "jsonpath={.status.phase}"' >bin/phase
echo setup >>"$JOURNAL"
