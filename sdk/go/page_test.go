package cacheguard_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// The page's snippets run as one program, in a module outside the checkout.
func TestPage(t *testing.T) {
	// The page leaves out the check after each statement that sets err.
	setsErr := regexp.MustCompile(`(?ms)^(\w+, )?err :?= .*?\)\n\n`)
	code := setsErr.ReplaceAllString(snippets("go"), "${0}must(0, err)\n")
	program := strings.Replace(string(must(os.ReadFile("testdata/page.go"))), "// SNIPPETS", code, 1)

	outside := t.TempDir()
	ok(t, os.WriteFile(filepath.Join(outside, "main.go"), []byte(program), 0o600))
	run := exec.Command("sh", "-ec", "go mod init app\n"+snippets("sh")+`go run . "$0"`, startServer(t))
	run.Dir, run.Stderr = outside, t.Output()
	run.Env = append(os.Environ(), "CACHEGUARD="+must(filepath.Abs("../..")))
	output, err := run.Output()
	ok(t, err)
	equal(t, string(output), `load 42
load [7 99]
settle 7 true
{Cup 1} map[7:{Pan 3} 42:{Cup 1}] [{Pan 3}] A1
load 99
{Kettle 3} 2
`)
}

func snippets(language string) (code string) {
	block := regexp.MustCompile("(?s)```" + language + "\n(.*?)```")
	for _, match := range block.FindAllSubmatch(must(os.ReadFile("README.md")), -1) {
		code += string(match[1]) + "\n"
	}
	return code
}
