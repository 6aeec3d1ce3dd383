package main

import (
	"testing"

	"github.com/cellar/cellar/internal/testing/cloudstandin"
)

func TestDatabricksFromTheCommand(t *testing.T) {
	service := cloudstandin.NewDatabricks(t)
	cellar := func(args ...string) invocation {
		cmd := program(t, args...)
		cmd.Env = append(cmd.Env, "CELLAR_PYTHON=", "CELLAR_BACKEND=databricks", "DATABRICKS_CLIENT_ID=", "DATABRICKS_CLIENT_SECRET=",
			"DATABRICKS_HOST="+service.URL, "DATABRICKS_TOKEN="+cloudstandin.Token, "DATABRICKS_WAREHOUSE_ID="+cloudstandin.Warehouse)
		return complete(t, cmd)
	}
	cellar("databricks", "create-function", "main.tools.run_python").exits(0)
	cellar("run", "--databricks-function", "main.tools.run_python", "--env", "A=b", "-c", "import os; print(os.environ['A']); 1 / 0").
		exits(1, "ZeroDivisionError").prints("b\n")
	hasParts(t, cellar("doctor").exits(0).stdout, "use the warehouse", "the service starts no process")
	hasParts(t, cellar("doctor", "--databricks-function", "main.other.f").exits(1).stdout, "run Python", "EXECUTE")
	cellar("run", "-c", "x = 1", "-c", "x").exits(2, `"state"`, "one cell")
	cellar("run", "--with", "pandas", "-c", "1").exits(2, "its own Python")
}
