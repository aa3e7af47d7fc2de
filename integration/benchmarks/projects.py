"""Real projects for the benchmark of builds, from Debian's packages. Each is cut down to about 15 s on two cores."""

import hashlib
import subprocess
from pathlib import Path
from typing import NamedTuple

from integration.hosts.enclosure import CACHE

CRATES = {
    "base64": "0.13",
    "bytes": "1",
    "chrono": "0.4",
    "clap": "3",
    "csv": "1",
    "flate2": "1",
    "glob": "0.3",
    "itertools": "0.10",
    "log": "0.4",
    "nom": "7",
    "rand": "0.8",
    "rayon": "1",
    "semver": "1",
    "sha2": "0.10",
    "tempfile": "3",
    "toml": "0.5",
    "url": "2",
    "walkdir": "2",
}
PACKAGES = (
    "make",
    "g++",
    "cmake",
    "ninja-build",
    "googletest",
    *(f"librust-{name}-{version}-dev" for name, version in CRATES.items()),
    *(
        f"librust-{name}-dev"
        for name in ("clap-2+suggestions", "grep", "ignore", "num-cpus", "serde-derive", "serde-json")
    ),
)
DEBIAN_CRATES = "/usr/share/cargo/registry"
DEBIAN_SOURCES = "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]"
MIRRORS = "apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"


class Project(NamedTuple):
    name: str
    folder: Path
    build: str  # a line of shell, to which the number of jobs is added
    unlimited: str
    clean: str
    outputs: str  # a pattern

    def command(self, jobs=None):
        return [*self.build.split(), f"-j{jobs}" if jobs else self.unlimited]

    def reset(self):
        shell(self.clean, self.folder)

    def digest(self):
        files = sorted(self.folder.glob(self.outputs))
        assert files, f"{self.name} made no {self.outputs}"
        return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def shell(script, folder):
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, stdout=subprocess.DEVNULL, timeout=600)


def install():
    names = " ".join(PACKAGES)
    fetch = f"apt-get install --yes --no-install-recommends {names}"
    shell(f"{fetch} || {{ apt-get update; {fetch}; }}; command -v cargo || apt-get install --yes cargo", "/")


def unpack(source, folder):
    """A source package of Debian's. The host's own list of sources is left as it is."""
    if not any((downloads := CACHE / source).glob("*.orig.tar.*")):
        (downloads / "lists/partial").mkdir(parents=True, exist_ok=True)
        mirror = subprocess.check_output(MIRRORS, text=True, timeout=60).split()[0]
        (downloads / "sources.list").write_text(f"{DEBIAN_SOURCES} {mirror} bookworm main\n")
        apt = f"apt-get -o Dir::Etc::SourceList={downloads}/sources.list -o Dir::Etc::SourceParts=-"
        apt += f" -o Dir::State::Lists={downloads}/lists -o Dir::Cache={downloads} -o APT::Sandbox::User=root"
        shell(f"{apt} update; {apt} source --download-only {source}", downloads)
    shell(f"tar --strip-components=1 -xf {downloads}/*.orig.tar.*", folder)


def re2(folder):
    unpack("re2", folder)
    # Debian leaves out the generated tables, so there is no library to link.
    objects = " ".join(sorted(f"obj/re2/{source.stem}.o" for source in folder.glob("re2/*.cc")))
    return Project("re2, make", folder, f"make -s CXXFLAGS=-O1 {objects}", "-j", "rm -rf obj", "obj/**/*.o")


def googletest(folder):
    shell("cmake -GNinja -Dgtest_build_samples=ON /usr/src/googletest", folder)
    return Project("googletest, ninja", folder, "ninja", "-j0", "ninja -t clean", "**/*.cc.o")


def cryptopp(folder):
    unpack("libcrypto++", folder)
    objects = " ".join(
        sorted(f"{source.stem}.o" for source in folder.glob("[a-c]*.cpp") if "bench" not in source.stem)[:20]
    )
    return Project("Crypto++, make", folder, f"make -s {objects}", "-j", "rm -f *.o", "*.o")


def leveldb(folder):
    unpack("leveldb", folder)
    shell("cmake -GNinja -DCMAKE_BUILD_TYPE=Release -DLEVELDB_BUILD_TESTS=OFF -DLEVELDB_BUILD_BENCHMARKS=OFF .", folder)
    return Project("LevelDB, ninja", folder, "ninja", "-j0", "ninja -t clean", "**/*.cc.o")


def yaml_cpp(folder):
    unpack("yaml-cpp", folder)
    shell("cmake -GNinja -DCMAKE_BUILD_TYPE=Release -DYAML_CPP_BUILD_TESTS=OFF .", folder)
    return Project("yaml-cpp, ninja", folder, "ninja", "-j0", "ninja -t clean", "**/*.cpp.o")


def with_cargo(name, folder):
    """Its dependencies are Debian's packages of them."""
    (folder / ".cargo").mkdir(exist_ok=True)
    (folder / ".cargo/config.toml").write_text(
        f'[source]\ncrates-io.replace-with = "debian"\ndebian.directory = "{DEBIAN_CRATES}"\n'
        '[build]\nrustflags = ["--allow=warnings"]\n'
    )
    return Project(name, folder, "cargo build --offline --quiet", "-j1000", "rm -rf target", "target/debug/deps/*.rlib")


def crates(folder):
    needs = "".join(f'{name} = "{version}"\n' for name, version in CRATES.items())
    (folder / "Cargo.toml").write_text(f'[package]\nname = "user"\nversion = "0.1.0"\n[dependencies]\n{needs}')
    (folder / "src").mkdir()
    (folder / "src/main.rs").write_text("fn main() {}\n")
    return with_cargo("crates, cargo", folder)


def ripgrep(folder):
    unpack("rust-ripgrep", folder)
    # Debian leaves out an allocator for musl and an optional feature, and this build needs neither.
    shell("rm Cargo.lock; sed -i '/dependencies.jemallocator/,+1d; /^simd-accel/d' Cargo.toml", folder)
    return with_cargo("ripgrep, cargo", folder)


def hyperfine(folder):
    unpack("rust-hyperfine", folder)
    # Debian's patches fit it to the versions of the crates that Debian has. The build needs none of those for tests.
    source = CACHE / "rust-hyperfine"
    shell(f"apt-get build-dep --yes --no-install-recommends {source}/*.dsc; tar -xf {source}/*.debian.tar.*", folder)
    shell("for name in $(cat debian/patches/series); do patch -p1 <debian/patches/$name; done", folder)
    shell(r"rm -f Cargo.lock; sed -i '/^\[dev-dependencies/,/^$/d' Cargo.toml", folder)
    return with_cargo("hyperfine, cargo", folder)


TUNED_TO = {"re2": re2, "googletest": googletest, "leveldb": leveldb, "crates": crates}
TOGETHER = {"make": cryptopp, "ninja": yaml_cpp, "cargo": ripgrep}
PROJECTS = TUNED_TO | TOGETHER | {"hyperfine": hyperfine}
