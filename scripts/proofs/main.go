// Command proofs checks Streambook's heads and proofs with Go's sumdb packages and none of Streambook's
// code. It exits with 1 if a check fails.
//
//	proofs head KEY HEAD
//	proofs entry KEY PROOF
//	proofs consistency KEY PROOF OLD_HEAD
//	proofs keygen NAME KEYFILE
package main

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

const chainHashBytes = 32

type head struct {
	origin string
	tlog.Tree
}

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 3 && args[0] == "head":
		_, err = openHead(args[1], read(args[2]))
	case len(args) == 3 && args[0] == "entry":
		err = checkEntry(args[1], read(args[2]))
	case len(args) == 4 && args[0] == "consistency":
		err = checkConsistency(args[1], read(args[2]), read(args[3]))
	case len(args) == 3 && args[0] == "keygen":
		err = generateKey(args[1], args[2])
	default:
		exit(2, errors.New("usage: proofs head|entry|consistency|keygen ..."))
	}
	if err != nil {
		exit(1, err)
	}
}

func exit(status int, err error) {
	fmt.Fprintln(os.Stderr, err)
	os.Exit(status)
}

func read(file string) string {
	text, err := os.ReadFile(file)
	if err != nil {
		exit(2, err)
	}
	return string(text)
}

func generateKey(name, file string) error {
	signingKey, verifierKey, err := note.GenerateKey(rand.Reader, name)
	if err != nil {
		return err
	}
	fmt.Println(verifierKey)
	return os.WriteFile(file, []byte(signingKey), 0o600)
}

// openHead splits the lines itself, because tlog.ParseTree takes only the origin of Go's own log.
func openHead(key, text string) (head, error) {
	verifier, err := note.NewVerifier(key)
	if err != nil {
		return head{}, err
	}
	opened, err := note.Open([]byte(text), note.VerifierList(verifier))
	if err != nil {
		return head{}, err
	}
	lines := strings.Split(opened.Text, "\n")
	if len(lines) < 4 {
		return head{}, errors.New("a head has three lines")
	}
	size, err := numberAfter("", lines[1])
	if err != nil {
		return head{}, err
	}
	root, err := tlog.ParseHash(lines[2])
	return head{lines[0], tlog.Tree{N: size, Hash: root}}, err
}

func numberAfter(prefix, line string) (int64, error) {
	if !strings.HasPrefix(line, prefix) {
		return 0, fmt.Errorf("a line does not start with %q", prefix)
	}
	return strconv.ParseInt(line[len(prefix):], 10, 64)
}

// openProof returns the first count lines of a proof, the hashes after them, and its signed head.
func openProof(key, text string, count int) ([]string, []tlog.Hash, head, error) {
	body, signed, _ := strings.Cut(text, "\n\n")
	lines := strings.Split(body, "\n")
	if len(lines) < count {
		return nil, nil, head{}, errors.New("the proof is cut short")
	}
	var path []tlog.Hash
	for _, line := range lines[count:] {
		hash, err := tlog.ParseHash(line)
		if err != nil {
			return nil, nil, head{}, err
		}
		path = append(path, hash)
	}
	tree, err := openHead(key, signed)
	return lines[:count], path, tree, err
}

func checkEntry(key, text string) error {
	lines, path, tree, err := openProof(key, text, 3)
	if err != nil {
		return err
	}
	if lines[0] != "c2sp.org/tlog-proof@v1" || !strings.HasPrefix(lines[1], "extra ") {
		return errors.New("this is not a tlog-proof with extra data")
	}
	extra, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(lines[1], "extra "))
	if err != nil || len(extra) < chainHashBytes {
		return errors.New("the extra data is not a chain hash and an entry")
	}
	index, err := numberAfter("index ", lines[2])
	if err != nil {
		return err
	}
	entryHash := sha256.Sum256(extra[chainHashBytes:])
	leaf := append(entryHash[:], extra[:chainHashBytes]...)
	return tlog.CheckRecord(path, tree.N, tree.Hash, index, tlog.RecordHash(leaf))
}

func checkConsistency(key, text, oldText string) error {
	lines, path, tree, err := openProof(key, text, 1)
	if err != nil {
		return err
	}
	old, err := openHead(key, oldText)
	if err != nil {
		return err
	}
	if size, err := numberAfter("old ", lines[0]); err != nil || size != old.N || old.origin != tree.origin {
		return errors.New("the proof does not start from that head")
	}
	return tlog.CheckTree(path, tree.N, tree.Hash, old.N, old.Hash)
}
