IMG ?= controller

.PHONY: docker-build deploy undeploy stamp
docker-build:
	docker build -t $(IMG) .

deploy:
	echo 'images: [{name: controller, newName: $(IMG)}]' >>config/default/kustomization.yaml
	kubectl apply -k config/default

undeploy:
	kubectl delete --ignore-not-found -k config/default

stamp:
	echo '# stamped' >>config/default/crd.yaml
	echo stamped >>"$$JOURNAL"
