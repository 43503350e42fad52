package shim

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/devloop-k8s/devloop/internal/testenv"
)

func TestClusterToolsLeadToTheGivenCluster(t *testing.T) {
	s := newSuite(t, onEmbedded)
	s.Env = append(s.Env, "KUBEBUILDER_ASSETS="+filepath.Dir(testenv.Kubectl(t)))
	const where = `where() { kubectl "$@" config view --minify -o 'jsonpath={.current-context} {.clusters[0].cluster.server} {..namespace}{"\n"}'; }; `
	const server = " https://127.0.0.1:1"

	s.expect(`for p in docker podman ko helm kustomize minikube; do command -v $p || true; done; kind version | grep -c '^kind v0'`, "1")
	s.expect(where+`where --context kind-earlier; where`, "kind-earlier"+server+" \nown"+server+" given")
	s.expect(where+`kind create cluster --name e2e --image node --wait 1m; kind get clusters; kind get nodes; where`, "devloop-kind\ne2e\nkind-e2e"+server)
	s.expect(where+`kind create cluster --kubeconfig ../new/config; where --kubeconfig ../new/config`, "kind-kind"+server)
	s.expect(where+`kubectl config set-context --current --namespace chosen >&2; where --context kind-e2e`, "kind-e2e"+server+" chosen")
	s.expect(where+`k3d cluster create small; KUBECONFIG=$(k3d kubeconfig write small) where`, "k3d-small"+server)
	s.expect(where+`kind load docker-image helper; kind export logs ../logs; [ -d ../logs ]; kind delete cluster -n e2e; rm $KUBECONFIG
		kwokctl get kubeconfig --name a >../got; where --kubeconfig ../got`, "kwok-a"+server)
	s.expectSkipped("kind create cluster", "k3d cluster create small", "kind load docker-image helper", "kind export logs", "kind delete cluster")
}

func TestTheUsersKubeconfigIsNeverWritten(t *testing.T) {
	s := newSuite(t, onEmbedded)
	s.write("../../work", kubeconfig)
	s.write("hack/kubeconfig", kubeconfig)
	s.UserEnv = append(slices.Clone(s.UserEnv), "KUBECONFIG="+filepath.Join(s.home, "work"))
	s.commit()
	s.expect(`ln -s "$HOME/work" ../link
		for file in "" ../link hack/kubeconfig; do KUBECONFIG=$file kind create cluster 2>&1 | grep -c 'never changes'; done
		[ ! -e "$HOME/.kube" ]; git status --short; cat "$HOME/work"`, "1\n1\n1\n"+kubeconfig)
}

// fakeDocker has one node, and the image helper:1.
const fakeDocker = `case "$*" in
ps*) echo 0123456789abcdef ;;
'container inspect'*) echo '[{"Id": "0123456789abcdef", "Name": "/dev-control-plane", "Config": {"Labels": {"io.x-k8s.kind.role": "control-plane"}}}]' ;;
'image inspect helper:1') echo '[{"Id": "sha256:1", "Architecture": "amd64", "RepoTags": ["helper:1"]}]' ;;
'image inspect'* | *' grep '*) exit 1 ;;
save*) echo "layers of $4" >"$3" ;;
*'config dump') printf '[plugins."io.containerd.cri.v1.images"]\nsnapshotter = "overlayfs"\n' ;;
*'images import'*) cat >>"$HOME/imported" ;;
esac`

func TestOnlyOtherImagesAreBuiltAndLoaded(t *testing.T) {
	s := newSuite(t, onKind)
	s.fake("docker", fakeDocker)
	s.expect(`docker build --build-arg TOKEN=secret -t op:1 .; docker tag op:1 op:2; docker push op:2; docker image inspect -f '{{.Id}}' op:2
		docker save -o ../op.tar op:2; kind load image-archive ../op.tar; kind load docker-image op:2; [ ! -e "$HOME/calls" ]`, skippedID)
	s.expect(`docker build -t helper:1 test/helper; cat "$HOME/calls"`, "docker build -t helper:1 test/helper")
	s.expect(`echo archive >../other.tar; kind load docker-image --name any helper:1 unknown; kind load image-archive ../other.tar
		cat "$HOME/imported"; kind get nodes`, "layers of helper:1\narchive\ndev-control-plane")
	s.expect(`docker rm -f -v dev-control-plane; docker rm -f 0123456789ab registry; grep '^docker rm' "$HOME/calls"`, "docker rm -f registry")
	s.expectSkipped("docker build op:1", "docker tag op:1 op:2", "docker push op:2", "docker inspect op:2", "docker save op:2",
		"kind load image-archive ../op.tar", "kind load docker-image op:2", "kind load docker-image unknown",
		"docker rm dev-control-plane", "docker rm 0123456789ab")
}

func TestAnImageCannotBeLoadedIntoAnExistingCluster(t *testing.T) {
	newSuite(t, onExisting).expect(`kind load docker-image controller; kind load docker-image helper 2>&1 | grep -c 'push it to a registry'`, "1")
}

func TestOnlyAStepThatDeploysIsCounted(t *testing.T) {
	folder := &Folder{dir: t.TempDir()}
	for _, words := range []string{"deploy", "undeploy", "deploy", "helm-uninstall", "apply -k config", "delete -k config", "install operator-under-test"} {
		c := &call{program: "tool", stderr: io.Discard}
		c.Folder = folder.dir
		if err := c.skip(decision{words: []string{words}, reason: reasonDeployed}); err != nil {
			t.Fatal(err)
		}
	}
	if n := folder.Deploys(); n != 4 {
		t.Errorf("it counts %d steps", n)
	}
}

func TestOtherCallsReachTheRealProgram(t *testing.T) {
	s := newSuite(t, onKind)
	s.fake("kubectl", `cat; printf '[%s]' "$@"; [ $$ = $PID ] && exit 7`)
	// The same process ID shows that signals reach the real program.
	const run = `run() { echo in | sh -c 'PID=$$ exec kubectl "$@"' sh "$@" || echo " $?"; }; `
	s.expect(run+`run get -n cert-manager 'a b' ''; run --context=kind-a get`, "in\n[get][-n][cert-manager][a b][] 7\nin\n[--context=kind-a][get] 7")
	// With the settings gone, only the calls that do not start devloop work.
	s.check(os.Remove(filepath.Join(s.folder.dir, settingsFile)))
	s.expect(run+`run get certificates.cert-manager.io; run apply -f -`, "in\n[get][certificates.cert-manager.io] 7\nin\n[apply][-f][-] 7")
	s.expectSkipped()
}

func TestCertManagerIsSkipped(t *testing.T) {
	s := newSuite(t, onEmbedded)
	s.fake("kubectl", "exit 1")
	s.expect(`url=https://github.com/cert-manager/cert-manager/releases/download/v1/cert-manager.yaml
		kubectl apply -f $url; kubectl wait deploy/webhook --namespace cert-manager; kubectl delete -f $url; echo $CERT_MANAGER_INSTALL_SKIP`, "true")
	s.expectSkipped("kubectl apply -f cert-manager.yaml", "kubectl wait deploy/webhook", "kubectl delete -f cert-manager.yaml")
}

func TestTheOperatorsCertificatesAreLeftOut(t *testing.T) {
	s := newSuite(t, onEmbedded)
	s.Env = append(s.Env, "REAL="+testenv.Kubectl(t))
	// The real kubectl reads the manifests, which `label --local` does with no cluster.
	s.fake("kubectl", `[ $1 = kustomize ] || { shift; set -- label --local -o name a=b "$@"; }; exec "$REAL" "$@"`)
	const certificate = "apiVersion: cert-manager.io/v1\nkind: Certificate\nmetadata: {name: serving}\n"
	s.write("overlay/kustomization.yaml", "resources: [all.yaml]\n")
	s.write("overlay/all.yaml", "apiVersion: v1\nkind: Service\nmetadata: {name: hooks}\n---\n"+certificate+"---\napiVersion: apps/v1\nkind: Deployment\nmetadata: {name: manager}\n")
	s.write("own.yaml", certificate)
	for _, command := range []string{"cat overlay/all.yaml | kubectl apply -f -", "kubectl create --filename=overlay/all.yaml", "kubectl delete -k overlay"} {
		s.expect(command, "service/hooks\ndeployment.apps/manager")
	}
	s.expect(`kubectl apply -f- <own.yaml; kubectl apply -f missing || echo $?`, "certificate.cert-manager.io/serving\n1")
	s.expectSkipped("kubectl apply Certificate/serving", "kubectl create Certificate/serving", "kubectl delete Certificate/serving")
}

func TestAnOperatorThatImportsCertManagerGetsIt(t *testing.T) {
	s := newSuite(t, onKind)
	s.write("go.mod", "module example.com/op\nrequire github.com/cert-manager/cert-manager v1.21.1\n")
	s.expect(`echo $CERT_MANAGER_INSTALL_SKIP`, "")
}

func TestKustomizeEditsOnlyUntrackedFiles(t *testing.T) {
	s := newSuite(t, onKind)
	s.fake("kustomize", `echo "$1" >>kustomization.yaml`)
	s.commit()
	s.write("scratch/kustomization.yaml", "")
	s.expect(`(cd config/default; kustomize edit set image a=b); (cd scratch; kustomize edit set image a=b); git diff; cat scratch/*`, "edit")
	s.expectSkipped("kustomize edit set image")
}

func TestSedEditsOnlyUntrackedFiles(t *testing.T) {
	s := newSuite(t, onKind)
	s.commit()
	s.write("a.out", "module\n")
	s.expect(`ln -s "$PWD" ../link; cd ../link/cmd; sed -i.bak s/module/edited/ ../go.mod "$HOME/src/link/Dockerfile" ../a.out; sed -Ei.bak s/ed$/ion/ ../a.out
		git diff; cat ../a.out ../go.mod.bak; sed s/module/read/ ../go.mod`, "edition\nmodule example.com/op\nread example.com/op")
	s.expect(`DEVLOOP_UPDATE=1 sed -i.bak s/module/golden/ go.mod; cat go.mod`, "golden example.com/op")
	s.expectSkipped("sed -i")
}

func TestMakeSkipsTheOperatorsGoalsAndRunsTheTests(t *testing.T) {
	s := newSuite(t, onEmbedded)
	s.commit()
	s.expect(`make docker-build install IMG=a:1; make -C "$PWD" deploy; [ ! -e "$HOME/cache" ]`, "")
	s.expect(`make -s -j2 test-e2e IMG=b:1 STATUS=0; make -s test-e2e STATUS=1 || echo $?`, "the tests ran\nthe tests ran\n2")
	s.expectSkipped("make docker-build", "make install", "make deploy", "kind create cluster", "kind load docker-image b:1", "make undeploy",
		"kind load docker-image controller:latest")

	s.write("test/helper/Makefile", "deploy:\n\t@echo the helper\n")
	s.expect(`make -sC test/helper deploy --no-print-directory; make -f test/helper/Makefile deploy`, "the helper\nthe helper")
}

func TestMakeChangesOnlyUntrackedFiles(t *testing.T) {
	s := newSuite(t, onEmbedded)
	s.commit()
	s.write("../beside", "beside\n")
	s.write("go.mod", "module example.com/unsaved\n")
	s.write("draft/new.go", "draft\n")
	s.write("old/stale.out", "")

	s.expect(`cat "$(make tool)"; readlink bin/tool`, "v1\n"+filepath.Join(s.dir, "bin", "tool-v1"))
	s.write("../script", `set -e; cat go.mod ../beside draft/new.go bin/tool; [ ! -L draft ]; git log --format=%s
		echo edit >>Dockerfile; echo edit >>"$ROOT/go.mod"; rm -r cmd/main.go old; mkdir -p a/b; echo new >a/b/c; echo v2 >x; mv x bin/tool-v1; exit 1`)
	s.expect(`ln -s "$PWD" ../../link; cd /; ROOT=$OLDPWD SCRIPT="sh ../script" make -s --no-print-directory -C "$HOME/link" script || echo $?`,
		"module example.com/unsaved\nbeside\ndraft\nv1\nfirst\n2")
	s.expect(`git status --short; cat go.mod a/b/c bin/tool; [ ! -e old ]`, "M go.mod\n?? a/\n?? draft/\nmodule example.com/unsaved\nnew\nv2")
	const want = "only its changes to Dockerfile, go.mod, cmd/main.go, because " + reasonTracked
	if got := s.folder.Skipped(); !slices.Equal(got, []Step{{"make script", want}}) {
		t.Errorf("skipped %q", got)
	}
}

func TestMakeLosesNoUntrackedFile(t *testing.T) {
	s := newSuite(t, onEmbedded)
	s.commit()
	// The script plays the user too, who saves two files in place after make has replaced or deleted them.
	s.write("../script", `set -e; cd "$HOME/src/op"; find . -name go.mod; cd "$OLDPWD"
		echo made >x; touch -t 202101010000 x; mv x replaced; rm deleted; mv local.mod go.mod; echo made >twice; echo again >x; mv x twice
		cd "$HOME/src/op"; echo saved >replaced; echo saved >deleted`)
	s.expect(`for f in replaced deleted local.mod twice; do echo mine >$f; touch -t 202001010000 $f; done
		SCRIPT="sh ../script" make script; cat replaced deleted local.mod twice`, "./go.mod\nsaved\nsaved\nmine\nagain")
	s.expect(`ln -s op ../link; cd ../link; make here; git diff`, "")
}

func TestMakeKeepsWhatTheUserSavesAndPassesOnSignals(t *testing.T) {
	s := newSuite(t, onEmbedded)
	s.commit()
	s.write("notes", "first\n")
	s.write("../script", `echo result >result.out; echo >"$HOME/started"; read never <"$HOME/never"`)
	s.expect(`mkfifo "$HOME/started" "$HOME/never"; SCRIPT="exec sh ../script" make script & read line <"$HOME/started"
		make -s tool >/dev/null; echo saved >go.mod; echo second >notes; echo third >x; mv x notes
		kill $!; wait $! || echo $?; cat go.mod notes result.out bin/tool`, "143\nsaved\nthird\nresult\nv1")
	s.expectSkipped()
}

func TestDevloopIsOnThePathAndSeesTheRealProject(t *testing.T) {
	s := newSuite(t, onEmbedded)
	s.commit()
	// This stands for devloop: it is a stand-in when asked to be one.
	s.write("../../it's devloop", "#!/bin/sh\n[ $1 = "+shimArg+" ] && exec \""+s.Self+"\" \"$@\"\necho \"$1 $(pwd -P) $PATH\"\n")
	s.Self = filepath.Join(s.home, "it's devloop")
	s.expect(`SCRIPT="devloop settle" make script`, "settle "+s.dir+" "+filepath.Join(s.home, "path"))
}
