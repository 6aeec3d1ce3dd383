package boot

import (
	"strconv"
	"strings"
)

// coreCounts size pools that would count the host's cores, and use up the limit on processes. DuckDB reads the last.
const coreCounts = `OMP_NUM_THREADS OPENBLAS_NUM_THREADS MKL_NUM_THREADS NUMEXPR_MAX_THREADS POLARS_MAX_THREADS
	RAYON_NUM_THREADS LOKY_MAX_CPU_COUNT PYTHON_CPU_COUNT SLURM_CPUS_ON_NODE`

// SetCoreCount adds the variables that tell Python and its libraries how many cores there are.
func SetCoreCount(variables map[string]string, cores int) {
	for name := range strings.FieldsSeq(coreCounts) {
		variables[name] = strconv.Itoa(cores)
	}
}
