//! Builds the programs of HDF5's `testpar` folder against an installed HDF5.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use gabion_tests::mpirun;

use super::Test;
use crate::shell;

/// The sources in `test` that the programs share.
const HELPERS: [&str; 3] = ["h5test.c", "testframe.c", "cache_common.c"];
const HELPER_ARCHIVE: &str = "helpers.a";
/// The program that has many tests, and all sources without a `main` of their own.
const SUITE: &str = "testphdf5";
/// Each program that only leaves a file, with the one that checks it.
const PAIRS: [(&str, &str); 2] = [("t_pflush1", "t_pflush2"), ("t_pshutdown", "t_prestart")];

struct Builder<'a> {
    source: &'a Path,
    hdf5_dir: &'a Path,
    home: &'a Path,
}

impl Builder<'_> {
    fn compile(&self, source: &Path) -> Result<PathBuf> {
        let object = self.home.join(source.with_extension("o").file_name().unwrap_or_default());
        let mut compiler = Command::new("mpicc");
        compiler.args(["-O1", "-w", "-D_GNU_SOURCE", "-DNDEBUG", "-c", "-o"]).arg(&object);
        let own_headers = ["src", "test"].map(|folder| self.source.join(folder));
        for folder in [self.hdf5_dir.join("include"), self.home.into()].iter().chain(&own_headers) {
            compiler.arg("-I").arg(folder);
        }
        shell::read(compiler.arg(source)).map(|_| object)
    }

    fn link(&self, name: &str, objects: &[PathBuf]) -> Result<()> {
        let mut linker = Command::new("mpicc");
        let libraries = self.hdf5_dir.join("lib");
        linker
            .arg("-o")
            .arg(self.home.join(name))
            .args(objects)
            .arg(self.home.join(HELPER_ARCHIVE))
            .arg("-L")
            .arg(&libraries);
        linker.args(["-lhdf5", "-lm", "-Xlinker", "-rpath", "-Xlinker"]).arg(libraries);
        shell::read(&mut linker).map(drop)
    }
}

/// Builds all programs into `home`, and returns their tests.
pub(super) fn build(source: &Path, hdf5_dir: &Path, home: &Path) -> Result<Vec<Test>> {
    eprintln!("Building HDF5's parallel tests");
    fs::create_dir_all(home)?;
    // HDF5's own build makes this header, for tests that read files of the source tree.
    fs::write(home.join("H5srcdir_str.h"), "static const char *config_srcdir = \".\";\n")?;
    let builder = Builder { source, hdf5_dir, home };
    let helpers = HELPERS.iter().map(|name| builder.compile(&source.join("test").join(name)));
    let helpers = helpers.collect::<Result<Vec<_>>>()?;
    // From an archive a program takes only the helpers that it uses.
    shell::read(Command::new("ar").arg("rcs").arg(home.join(HELPER_ARCHIVE)).args(helpers))?;
    let folder = source.join("testpar");
    let entries = fs::read_dir(&folder).with_context(|| format!("cannot list {folder:?}"))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
    paths.sort();
    let (mut suite, mut programs) = (Vec::new(), Vec::new());
    for path in paths {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let object = builder.compile(&path)?;
        if name == SUITE || !fs::read_to_string(&path)?.contains("\nmain(") {
            suite.push(object);
        } else {
            builder.link(&name, &[object])?;
            programs.push(name);
        }
    }
    builder.link(SUITE, &suite)?;
    programs.retain(|name| PAIRS.iter().all(|(writer, _)| writer != name));
    let test_of = |name: String| {
        let writer = PAIRS.iter().find(|(_, reader)| *reader == name).map(|(writer, _)| *writer);
        let commands = writer.into_iter().chain([&*name]).map(|own| vec![home.join(own).into()]);
        Test { commands: commands.collect(), name }
    };
    Ok(suite_tests(&home.join(SUITE))?
        .into_iter()
        .chain(programs.into_iter().map(test_of))
        .collect())
}

/// Returns the tests that the help of the suite lists, each as a name and a description below a
/// ruled line.
fn suite_tests(suite: &Path) -> Result<Vec<Test>> {
    // Some tests are listed only for enough ranks.
    const RANK_COUNT: u32 = 3;
    let help =
        mpirun(RANK_COUNT, suite).arg("-help").env_remove("LD_LIBRARY_PATH").output()?.stdout;
    let help = String::from_utf8_lossy(&help);
    let rows = help.lines().skip_while(|line| !line.trim_start().starts_with("----")).skip(1);
    let mut tests = Vec::new();
    let mut writer = None;
    for (name, description) in rows.map_while(|row| row.trim().split_once(' ')) {
        // A test of reading takes the file of the test of writing before it, and the suite removes
        // its files when it ends.
        let needed = writer.filter(|_| description.contains("read"));
        let mut words = vec![suite.into()];
        for chosen in needed.into_iter().chain([name]) {
            words.extend(["-only".into(), chosen.into()]);
        }
        tests.push(Test { name: format!("{SUITE} {name}"), commands: vec![words] });
        writer = description.contains("write").then_some(name);
    }
    Ok(tests)
}
