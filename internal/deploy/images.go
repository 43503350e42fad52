package deploy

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
