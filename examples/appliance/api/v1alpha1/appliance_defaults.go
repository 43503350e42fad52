package v1alpha1

// DefaultBackupSchedule is the schedule of an enabled backup that names none.
const DefaultBackupSchedule = "0 3 * * *"

// WithDefaults returns the spec with its unset fields filled in. The webhook
// stores the result; the reconciler uses it too, so that it needs no webhook.
func (s ApplianceSpec) WithDefaults() ApplianceSpec {
	if s.Size == "" {
		s.Size = SizeSmall
	}
	if backup := &s.Components.Backup; backup.Enabled && backup.Schedule == "" {
		backup.Schedule = DefaultBackupSchedule
	}
	return s
}
