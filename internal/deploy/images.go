package deploy

import (
	"context"
	"fmt"

	"github.com/devloop-k8s/devloop/internal/cluster"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/manifest"
)

// Images returns the image of each further program that has a variable, as the operator was last told.
func (d *Deployer) Images() map[string]string {
	images := map[string]string{}
	for _, image := range d.plan.Images {
		for _, variable := range d.plan.operator.Container().Env {
			if variable.Name == image.Env {
				images[image.Env] = variable.Value
			}
		}
	}
	return images
}

// useImages loads the further programs, and names their images in objects, which it changes, and
// in the operator that it returns.
func (d *Deployer) useImages(ctx context.Context, images []Image, operator manifest.Operator, objects []manifest.Object) (_ manifest.Operator, err error) {
	for _, image := range images {
		// With no pod to run it, the operator may still insist on a name.
		name := repositoryOf(image.Program)
		if d.shipper != nil {
			if name, err = d.shipper.ship(ctx, parcel{Program: image.Program}); err != nil {
				return operator, err
			}
		}
		if image.Env != "" {
			operator = operator.With(config.Settings{Env: map[string]string{image.Env: name}})
		}
		if image.Replaces == "" {
			continue
		}
		replacement, used := manifest.Replacement{Name: image.Replaces, Image: name, Entrypoint: image.Recipe.Entrypoint()}, false
		operator, used = operator.Replacing(replacement)
		for _, object := range objects {
			used = used || object.Runs(image.Replaces)
			object.Replace(replacement)
		}
		if !used {
			d.Report.NoticeOnce(fmt.Sprintf("no container but the operator's runs the image %s, which `images` names", image.Replaces))
		}
	}
	own := manifest.Repository(operator.Container().Image)
	for _, object := range objects {
		if d.shipper != nil && object.Runs(own) {
			d.Report.NoticeOnce(fmt.Sprintf("%s %s runs the operator's image as published; to have it run your code, add {main: FOLDER, image: %s} to `images` in %s",
				object.GetKind(), object.GetName(), own, config.FileName))
		}
	}
	return operator, nil
}

// preload gives the nodes the local engine's images of these names, where they lack them or have others.
func (d *Deployer) preload(ctx context.Context, images []string) error {
	nodes, ok := d.Cluster.(cluster.Preloader)
	if !ok {
		if len(images) > 0 {
			d.Report.NoticeOnce(fmt.Sprintf("cluster.preload does nothing on an %s cluster; it loads images into kind's nodes", d.Cluster.Info().Provider))
		}
		return nil
	}
	for _, image := range images {
		end := func() {}
		err := nodes.Preload(ctx, image, func() { end = d.Report.Stage("preload") })
		if end(); err != nil {
			return err
		}
	}
	return nil
}
