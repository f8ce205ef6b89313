package sandbox

// ProgramDir returns the folder whose programs a cluster would run.
func ProgramDir() (string, error) {
	dir, _, err := choosePrograms(Options{})
	return dir, err
}
