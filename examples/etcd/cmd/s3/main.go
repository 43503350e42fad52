// The s3 command is the S3 server of the scenarios: the Versity gateway, on a temporary folder. Its
// one account is ACCESS_KEY with SECRET_KEY.
package main

import (
	"log"
	"os"

	"github.com/versity/versitygw/auth"
	"github.com/versity/versitygw/backend/meta"
	"github.com/versity/versitygw/backend/posix"
	"github.com/versity/versitygw/s3api"
	"github.com/versity/versitygw/s3api/middlewares"
)

func main() { log.Fatal(serve()) }

func serve() error {
	objects, err := os.MkdirTemp("", "objects")
	if err != nil {
		return err
	}
	// By default the gateway keeps metadata in extended attributes, which not every file system has.
	attributes, err := os.MkdirTemp("", "attributes")
	if err != nil {
		return err
	}
	sidecar, err := meta.NewSideCar(attributes)
	if err != nil {
		return err
	}
	backend, err := posix.New(objects, sidecar, posix.PosixOpts{SideCarDir: attributes, NewDirPerm: 0o700, ForceNoTmpFile: true})
	if err != nil {
		return err
	}
	root := middlewares.RootUserConfig{Access: os.Getenv("ACCESS_KEY"), Secret: os.Getenv("SECRET_KEY")}
	accounts := auth.NewIAMServiceSingle(auth.Account{Access: root.Access, Secret: root.Secret, Role: auth.RoleAdmin})
	server, err := s3api.New(backend, root, "us-east-1", accounts, nil, nil, nil, nil, s3api.WithConcurrencyLimiter(100, 100), s3api.WithMpMaxParts(10000))
	if err != nil {
		return err
	}
	return server.ServeMultiPort([]string{":7070"})
}
