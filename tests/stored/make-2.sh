#!/usr/bin/env bash
# make-2.sh BINARY: makes home-2, backup-2 and the killed homes beside this script. See README.md.
set -euo pipefail
binary=$(realpath "$1") here=$(dirname "$(realpath "$0")") root=/tmp/stored
export HOME=$root/user GRANTGATE_HOME=$root/home PATH=/usr/local/bin:/usr/bin:/bin

# Lays out a repository and a policy under which nothing expires, and starts the broker.
begin() {
  mkdir $root && cd $root && mkdir ws user policy server
  printf '[user]\nname = Test\nemail = test@example.com\n' > user/.gitconfig
  cp "$here/../support/server.py" server/
  echo '[{"name":"act","description":"Acts","inputSchema":{"type":"object"}}]' > server/tools.json
  cat > policy/policy.toml <<END
[limits]
journal_days = 1_000_000
pending_seconds = 1_000_000_000
[server.a]
run = ['/usr/bin/python3', '$root/server/server.py', '$root/server']
write = ['$root/server']
[tool.a_act]
class = 'R0'
END
  cd ws && git init -q -b main --template=
  mkdir -p a b c docs/deep
  for file in README.md a/f b/f c/f docs/one docs/deep/two old-name built gone; do echo "first $file" > $file; done
  chmod +x docs/one && ln -s one docs/link
  git add -A && git commit -qm first
  git switch -qc side && echo side | tee a/f b/f > c/f && git commit -qam side
  git switch -qc ci && mkdir -p .github/workflows && echo on > .github/workflows/ci.yml && echo plain > plain
  git add -A && git commit -qm ci && git switch -q main
  serve
}

# The arguments are variables for the broker.
serve() {
  env "$@" "$binary" serve --listen 127.0.0.1:0 --policy ../policy --log error &
  broker=$!
  trap 'kill $broker 2>/dev/null || true' EXIT
  until [ -e ../home/endpoint ]; do sleep 0.1; done
}

archive() { tar -C $root --owner=0 --group=0 --numeric-owner --sort=name -czf "$here/$1.tar.gz" "${@:2}"; }

# Packs the home with all that belongs to it.
pack() {
  cd / && archive "$1" --exclude="home/sandbox/runs/*/work" home ws user server
  rm -rf $root
}

call() { "$binary" call "$@"; }
held() { call "$@" || [ $? = 3 ]; }
shell() { echo "{\"name\": \"shell\", \"args\": [\"$1\"]}"; }

# killed NAME SYSTEM_CALL PATH TOOL ARGS: the broker gets SIGKILL as it makes that call on that path.
killed() {
  begin
  strace -f -qq -o /dev/null -p $broker -P "$root/$3" -e "inject=$2:signal=KILL" &
  sleep 1
  if call "$4" "$5"; then kill $broker; exit 1; fi
  wait
  pack "$1"
}

begin
call fs_edit '{"path": "README.md", "old": "first", "new": "edited"}'
call fs_delete '{"path": "docs", "recursive": true}'
call fs_move '{"from": "old-name", "to": "new-name"}'
call command_run "$(shell 'echo rebuilt > built; echo made > made; rm gone')"
call git_merge '{"revision": "side"}'
call --worktree --session job fs_write '{"path": "committed", "content": "committed\n"}'
call --worktree --session job git_commit '{"message": "in the worktree"}'
call --worktree --session job fs_write '{"path": "draft", "content": "draft\n"}'
call --session tools a_act
echo not-a-real-secret | "$binary" secret set tracker
# A deadline that lies further off than the policy allows counts as passed, so these are set by an early clock.
kill $broker && wait
serve LD_PRELOAD="$(ls /usr/lib/*/faketime/libfaketimeMT.so.1)" FAKETIME=-3y FAKETIME_DONT_FAKE_MONOTONIC=1 NO_FAKE_STAT=1
held command_run "$(shell 'mkdir .ci; echo check > .ci/run; echo beside > beside')"
held git_merge '{"revision": "ci"}'
"$binary" backup ../backup
"$binary" log
kill $broker && wait
archive backup-2 backup
pack home-2

killed killed-command-2 renameat ws/b command_run "$(shell 'echo side | tee a/f b/f > c/f')"
killed killed-merge-2 renameat ws/b git_merge '{"revision": "side"}'
killed killed-decided-merge-2 fdatasync home/landings/p2 git_merge '{"revision": "side"}'
