package cellar

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// toolchain says how the programs of one language are run. Python has no row to fill in, as it is forked.
type toolchain struct {
	file, needs string
	// compile leaves all that run needs in buildFolder. MEMORY_MB is the limit.
	compile, run string
}

const buildFolder = ".build"

// nodePrelude keeps process.exit from dropping output, of which Node would lose more on a busy machine.
var nodePrelude = File{Path: ".prelude.cjs", Content: []byte("process.stdout._handle?.setBlocking?.(true)")}

var toolchains = map[string]toolchain{
	"python":     {},
	"bash":       {"main.sh", "bash", "", "bash main.sh"},
	"javascript": {"main.js", "node", "", "node --max-old-space-size=$MEMORY_MB --require ./" + nodePrelude.Path + " main.js"},
	"cpp":        {"main.cpp", "g++", "g++ -O2 -std=c++20 -pthread -o .build/main main.cpp", ".build/main"},
	"go":         {"main.go", "go", "CGO_ENABLED=0 GOTOOLCHAIN=local go build -o .build/main main.go", "env GOMEMLIMIT=$((MEMORY_MB * 3 / 4))MiB .build/main"},
	"java": {"CLASS.java", "javac", "javac -J-XX:-UsePerfData -encoding UTF-8 -d .build 'CLASS.java'",
		"java -XX:+UseSerialGC -XX:-UsePerfData -Xss64m -Xmx$((MEMORY_MB * 3 / 4))m -Dfile.encoding=UTF-8 -ea -cp .build 'CLASS'"},
}

var (
	toolchainAliases = map[string]string{"": "python", "c++": "cpp", "node": "javascript", "nodejs": "javascript", "js": "javascript", "python3": "python"}
	publicClass      = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)^public\s+(?:final\s+)?class\s+(\w{1,200})`) })
)

func toolchainOf(language, code string) (toolchain, error) {
	language = strings.ToLower(language)
	t, known := toolchains[cmp.Or(toolchainAliases[language], language)]
	if !known {
		return t, errorf(ErrInvalid, "programs in %.40q cannot be graded: use one of %s", language, strings.Join(slices.Sorted(maps.Keys(toolchains)), ", "))
	} else if !strings.HasPrefix(t.file, "CLASS") {
		return t, nil
	}
	class := "Main"
	if match := publicClass().FindStringSubmatch(code); match != nil {
		class = match[1]
	}
	named := strings.NewReplacer("CLASS", class).Replace
	return toolchain{named(t.file), t.needs, named(t.compile), named(t.run)}, nil
}

// toolPath adds where Go's own installer puts it.
const toolPath = "PATH=$PATH:/usr/local/go/bin; "

// outOfMemory is how the languages end when memory is refused to them.
var outOfMemory = regexp.MustCompile(`(?m)^(?:[\w.]*MemoryError\b|Exception in thread .*java\.lang\.OutOfMemoryError|.*'std::bad_alloc'|FATAL ERROR: .*heap out of memory|fatal error: .*out of memory)`)
