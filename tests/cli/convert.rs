//! Formats, as far as Gabion can check them alone. `tests/formats` has each beside its library.

use std::process::Command;

use crate::{GABION, Sandbox, noise, voxels};

#[track_caller]
fn assert_refused(sandbox: &Sandbox, line: &str, text: &str) {
    let output = sandbox.command(line).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        matches!(output.status.code(), Some(1 | 2)) && message.contains(text),
        "{line}: {message}"
    );
}

#[test]
#[ignore = "needs Python and micromamba, and fetches libraries and an S3 server"]
fn each_format_agrees_with_its_python_library() {
    let mut pytest = Command::new(gabion_tests::python_tools().join("pytest"));
    pytest.env("GABION", GABION).env("MINIO", gabion_tests::s3_server());
    pytest.env("PYTHONDONTWRITEBYTECODE", "1");
    pytest
        .args(["--quiet", "-p", "no:cacheprovider"])
        .arg(gabion_tests::workspace().join("tests/formats"));
    assert!(pytest.status().unwrap().success());
}

#[test]
fn every_command_gives_one_result_from_and_to_every_format() {
    let sandbox = Sandbox::new();
    let values = Vec::from_iter(noise(1, 70 * 9 * 131).iter().map(|value| (value * 999.0) as u16));
    sandbox.save("<u2", &[70, 9, 131], &values);
    let (stats, labels) =
        (sandbox.figures("stats in.npy"), sandbox.result("label in.npy out.npy --threshold 700"));
    for name in [
        "a.tif",
        "a.zarr",
        "a.ome.zarr",
        "a.nii",
        "a.nii.gz",
        "a.mrc",
        "a.map.gz",
        "a_131x9x70_uint16.raw",
    ] {
        sandbox.json(&format!("convert in.npy {name} --ranks 3"));
        assert_eq!(sandbox.figures(&format!("stats {name}")), stats, "{name}");
        assert!(
            sandbox.result(&format!("label {name} out.npy --threshold 700 --ranks 2")) == labels,
            "{name}"
        );
    }
    let smoothed = sandbox.result("smooth in.npy out.npy --sigma 1").1;
    for name in ["a.tif", "a.zarr", "a.nii.gz", "a.mrc"] {
        sandbox.json(&format!("smooth in.npy {name} --sigma 1 --sync --ranks 2"));
        assert!(sandbox.result(&format!("convert {name} out.npy")).1 == smoothed, "{name}");
    }
    assert!(sandbox.names().iter().all(|name| !name.starts_with('.')), "{:?}", sandbox.names());
}

#[test]
fn a_set_of_hdf5s_own_is_read_in_place() {
    let sandbox = Sandbox::new();
    sandbox.take_set("two_midstripe");
    sandbox.json("convert set out.npy");
    assert!(
        sandbox
            .load::<u32>()
            .into_iter()
            .eq((0..9000u32).map(|index| index.wrapping_mul(2_654_435_761)))
    );
}

#[test]
fn a_header_that_was_typed_by_hand_reads_like_a_clean_one() {
    let sandbox = Sandbox::new();
    sandbox.write("my data.raw", [&b"junk\n!"[..], &[0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6]].concat());
    let clean = "NRRD0004\ntype: uint16\ndimension: 2\nsizes: 3 2\nendian: big\nencoding: raw\n";
    let detached = format!("{clean}byte skip: -1\ndata file: my data.raw\n");
    let typed = "\u{feff}NRRD0004 \r\n# µm\r\nType:Unsigned Short\r\n\r\nDimension : 2\r\n  \
        sizes:\t3  2 \r\n\
        endian: BIG\r\nencoding: raw\r\n\r\ndatafile: .\\my data.raw\r\nline skip: 1\r\n\
        byteskip: 1";
    let attached =
        format!("{}\r\n\0\x01\0\x02\0\x03\0\x04\0\x05\0\x06", clean.replace('\n', "\r\n"));
    for header in [&detached, typed, &attached] {
        sandbox.write("a.nhdr", header);
        sandbox.json("convert a.nhdr out.npy");
        assert_eq!(sandbox.load::<u16>(), [1, 4, 2, 5, 3, 6], "{header}");
    }
    for (old, new, text) in [
        ("endian: big\n", "", "lacks \"endian\""),
        ("3 2", "3 two", "cannot be \"3 two\""),
        ("3 2", "3 2 1", "\"dimension\" is not 3"),
        ("byte skip: -1", "byte skip: 2", "need 12 bytes, but 16 follow"),
        ("raw\nbyte", "raw\ntype: float\nbyte", "two values for \"type\""),
    ] {
        sandbox.write("a.nhdr", detached.replace(old, new));
        assert_refused(&sandbox, "stats a.nhdr", text);
    }
}

#[test]
fn a_raw_files_size_decides_and_not_its_first_bytes() {
    let sandbox = Sandbox::new();
    sandbox.write("a_3x2_uint8.raw", b"\x1f\x8b\x08abc");
    sandbox.json("convert a_3x2_uint8.raw out.npy");
    assert_eq!(voxels(&sandbox.read("out.npy")), b"\x1f\x8b\x08abc");
    sandbox.write("a_3x2_uint8.raw", "abcdefg");
    assert_refused(
        &sandbox,
        "stats a_3x2_uint8.raw",
        "2 x 3 uint8 voxels need 6 bytes, but it has 7",
    );
}

#[test]
fn no_output_costs_data() {
    let sandbox = Sandbox::new();
    sandbox.save("<u4", &[2], &[1, (1u32 << 24) + 1]);
    assert_refused(&sandbox, "convert in.npy a.mrc", "cannot hold 16777217");
    sandbox.json("convert in.npy a.zarr");
    std::fs::create_dir_all(sandbox.path("mine.zarr/thesis")).unwrap();
    sandbox.write(
        "a.nhdr",
        "NRRD0004\ntype: uchar\ndimension: 1\nsizes: 1\nencoding: raw\ndata file: a.raw",
    );
    sandbox.write("a.raw", "a");
    for (line, text) in [
        ("convert in.npy mine.zarr", "would be lost"),
        ("convert a.zarr a.zarr/", "is the input"),
        ("convert a.zarr a.zarr/c.npy", "inside the input"),
        ("stats a.zarr --trace a.zarr/zarr.json", "would replace"),
        ("stats a.nhdr --trace a.raw", "would replace"),
        ("convert a.nhdr a.raw", "is the input"),
        ("label in.npy b.npy --threshold 0 --table in.npy", "is the input"),
        ("label in.npy b.npy --threshold 0 --table b.png --preview ./b.png", "is another output"),
        ("convert in.npy b_1x2_uint32.raw", "should end in _2_uint32.raw"),
        ("label in.npy b.npy --threshold 0 --preview x.jpg", ".png"),
        ("convert in.npy b.mha", "an output is"),
        ("smooth in.npy a.zarr --sigma 1 --memory 1", "too small"),
    ] {
        assert_refused(&sandbox, line, text);
    }
    assert_eq!(sandbox.figures("stats a.zarr"), sandbox.figures("stats in.npy"));
    assert_eq!(sandbox.names(), ["a.nhdr", "a.raw", "a.zarr", "in.npy", "mine.zarr"]);
}

#[test]
fn on_a_local_disk_the_next_run_removes_a_folder_that_the_first_release_left() {
    let sandbox = Sandbox::with_brain();
    std::fs::create_dir_all(sandbox.path(".a.zarr.gabion-partial/new/c")).unwrap();
    sandbox.json("convert in.npy a.zarr");
    assert_eq!(sandbox.names(), ["a.zarr", "in.npy"]);
}

#[test]
fn the_budget_that_an_error_names_does_for_every_step() {
    let sandbox = Sandbox::with_brain();
    sandbox.json("convert in.npy a.zarr");
    for line in [
        "stats a.zarr",
        "smooth a.zarr b.zarr --sigma 9",
        "label in.npy b.zarr --threshold 99 --table b.csv",
    ] {
        let output = sandbox.command(&format!("{line} --ranks 3 --memory 1k")).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        let named = message.split("; ").last().unwrap().split(' ').next().unwrap();
        sandbox.json(&format!("{line} --ranks 3 --memory {named}MiB"));
    }
}

#[test]
fn an_extension_of_no_format_of_volumes_gives_npy() {
    let sandbox = Sandbox::with_brain();
    sandbox.json("convert in.npy out.npy");
    for name in ["out", "out.json", "out.v2", "out.bin"] {
        sandbox.json(&format!("convert in.npy {name}"));
        assert!(sandbox.read(name) == sandbox.read("out.npy"), "{name}");
    }
}
