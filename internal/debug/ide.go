package debug

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
)

// attachConfig is one of devloop's entries in an editor's list of debug configurations.
type attachConfig struct {
	subject string
	address netip.AddrPort
}

// name is how devloop knows its own entries again.
func (a attachConfig) name() string { return "devloop: attach to " + a.subject }

const golandConfig = `<component name="ProjectRunConfigurationManager">
  <configuration default="false" name="%s" type="GoRemoteDebugConfigurationType" factoryName="Go Remote" host="%s" port="%d">
    <option name="disconnectOption" value="LEAVE" />
    <disconnect value="LEAVE" />
    <method v="2" />
  </configuration>
</component>
`

// WriteIDE gives VS Code and GoLand a configuration under root that attaches to the operator at
// address and, unless testAddress is empty, one that attaches to a scenario. It returns the files
// that it changed, each joined to root. A launch.json that it cannot understand is left alone and
// reported, and GoLand's files are still written.
func WriteIDE(root string, address string, testAddress string) (written []string, err error) {
	operator, err := parseAddress(address)
	if err != nil {
		return nil, err
	}
	configs := []attachConfig{{"operator", operator}}
	if testAddress != "" {
		scenario, err := parseAddress(testAddress)
		if err != nil {
			return nil, err
		}
		configs = append(configs, attachConfig{"scenario", scenario})
	}
	update := func(file string, edit func(old []byte) ([]byte, error)) {
		changed, updateErr := updateFile(file, edit)
		if changed {
			written = append(written, file)
		}
		err = errors.Join(err, updateErr)
	}
	update(filepath.Join(root, ".vscode", "launch.json"), func(old []byte) ([]byte, error) { return editLaunchJSON(old, configs) })
	for _, config := range configs {
		update(filepath.Join(root, ".run", "devloop-"+config.subject+".run.xml"), func([]byte) ([]byte, error) {
			return fmt.Appendf(nil, golandConfig, config.name(), config.address.Addr(), config.address.Port()), nil
		})
	}
	return written, err
}

// updateFile writes in place, which keeps a file's permissions and any link to it.
func updateFile(file string, edit func(old []byte) ([]byte, error)) (changed bool, err error) {
	old, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	text, err := edit(old)
	if err != nil {
		return false, fmt.Errorf("%s is left as it was: %w; correct it and run `devloop ide` again", file, err)
	}
	if bytes.Equal(text, old) {
		return false, nil
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return false, err
	}
	err = os.WriteFile(file, text, 0o644)
	return err == nil, err
}
