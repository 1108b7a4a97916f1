# Lays out, in the current folder, a registry of each kind at $URL. Each has the packages `one`, `two` and
# `three`, which say that they work.

npm_package() { # name, dependencies, code
  mkdir -p package npm/-
  echo "{\"name\": \"$1\", \"version\": \"1.0.0\", \"dependencies\": {$2}}" > package/package.json
  echo "$3" > package/index.js
  tar czf "npm/-/$1-1.0.0.tgz" package
  cat > "npm/$1" <<END
{"name": "$1", "dist-tags": {"latest": "1.0.0"}, "time": {"1.0.0": "2020-01-01T00:00:00.000Z"}, "versions": {"1.0.0":
  {"name": "$1", "version": "1.0.0", "dependencies": {$2}, "dist": {"tarball": "$URL/npm/-/$1-1.0.0.tgz",
   "shasum": "$(sha1sum < "npm/-/$1-1.0.0.tgz" | cut -c-40)"}}}}
END
}

wheel() {
  info=$1-1.0.dist-info file=$1-1.0-py3-none-any.whl
  mkdir -p "simple/$1" "$info"
  echo "print('$1 works')" > "$1.py"
  printf 'Metadata-Version: 2.1\nName: %s\nVersion: 1.0\n' "$1" > "$info/METADATA"
  printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > "$info/WHEEL"
  printf '%s,,\n' "$1.py" "$info/METADATA" "$info/WHEEL" "$info/RECORD" > "$info/RECORD"
  python3 -m zipfile -c "$file" "$1.py" "$info"
  echo "<a href=\"/$file#sha256=$(sha256sum < "$file" | cut -c-64)\">$file</a>" > "simple/$1/index.html"
}

crate() { # name, its folder in the index
  mkdir -p "$1-1.0.0/src" "cargo/$2"
  printf '[package]\nname = "%s"\nversion = "1.0.0"\n' "$1" > "$1-1.0.0/Cargo.toml"
  echo "pub const WORDS: &str = \"$1 works\";" > "$1-1.0.0/src/lib.rs"
  tar czf "$1.crate" "$1-1.0.0"
  echo "{\"dl\": \"$URL/{crate}.crate\"}" > cargo/config.json
  printf '{"name":"%s","vers":"1.0.0","deps":[],"features":{},"cksum":"%.64s"}' "$1" "$(sha256sum "$1.crate")" > "cargo/$2/$1"
}

# Go's proxies and caches write a capital as `!` and the small letter.
go_module() {
  module=example.test/Lib/$1 versions='go/example.test/!lib'/$1/@v
  mkdir -p "$module@v1.0.0" "$versions"
  echo "module $module" | tee "$module@v1.0.0/go.mod" > "$versions/v1.0.0.mod"
  echo "package $1; func init() { println(\"$1 works\") }" > "$module@v1.0.0/lib.go"
  echo v1.0.0 > "$versions/list"
  echo '{"Version": "v1.0.0"}' > "$versions/v1.0.0.info"
  python3 -c 'import sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w") as archive: [archive.write(file) for file in sys.argv[2:]]' \
    "$versions/v1.0.0.zip" "$module@v1.0.0"/*
}

jar() {
  folder=maven/example/$1/1.0
  mkdir -p "$folder"
  echo "$1 works" > "$1.txt"
  python3 -m zipfile -c "$folder/$1-1.0.jar" "$1.txt"
  echo "<project><modelVersion>4.0.0</modelVersion><groupId>example</groupId><artifactId>$1</artifactId>
    <version>1.0</version></project>" > "$folder/$1-1.0.pom"
}

npm_package base '' 'module.exports = "works"'
for name in one two three; do
  npm_package $name '"base": "1.0.0"' "console.log('$name', require('base'))"
  wheel $name
  go_module $name
  jar $name
done
crate one 3/o
crate two 3/t
crate three th/re
