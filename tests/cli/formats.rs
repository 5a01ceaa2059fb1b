//! One array gives one result, however it was saved.

use serde_json::Value;

use crate::{Sandbox, commas, header, noise, npy, strides};

const COMMANDS: [&str; 3] =
    ["stats in.npy", "smooth in.npy out.npy --sigma 1", "label in.npy out.npy --threshold 700"];

fn results(sandbox: &Sandbox, options: &str) -> [(Value, Option<Vec<u8>>); 3] {
    drop(std::fs::remove_file(sandbox.path("out.npy")));
    COMMANDS.map(|command| sandbox.result(&format!("{command} {options}")))
}

#[test]
fn version_byte_order_and_axis_order_change_nothing() {
    let sandbox = Sandbox::new();
    for shape in [&[37, 50, 41][..], &[130, 1, 170], &[9, 300], &[100]] {
        let values: Vec<u16> =
            noise(3, shape.iter().product()).iter().map(|value| (value * 1000.0) as u16).collect();
        sandbox.save("<u2", shape, &values);
        let (clean, little) = (results(&sandbox, ""), bytemuck::cast_slice::<_, u8>(&values));

        let transposed = |mut index: usize| {
            let step =
                |(&width, stride): (&usize, usize)| (index % width * stride, index /= width).0;
            values[shape.iter().zip(strides(shape)).map(step).sum::<usize>()].to_be_bytes()
        };
        let fortran: Vec<u8> = (0..values.len()).flat_map(transposed).collect();
        let python_2 = format!(
            "{{\"shape\":({}L,),'fortran_order':False,'descr':'<u2'}}\r\n",
            commas(shape).replace(',', "L,")
        );
        let big: Vec<u8> = values.iter().flat_map(|value| value.to_be_bytes()).collect();
        for (file, options) in [
            (npy(2, &header("<u2", false, shape), little), String::new()),
            (npy(3, &header(">u2", true, shape), &fortran), String::new()),
            (
                npy(1, &header(">u2", true, shape), &fortran),
                "--ranks 3 --threads 64 --memory 6MiB".into(),
            ),
            (npy(1, &python_2, &[little, b"another array"].concat()), String::new()),
            (little.to_vec(), format!("--shape {} --dtype uint16", commas(shape))),
            (big, format!("--shape {} --dtype >u2", commas(shape))),
        ] {
            sandbox.write("in.npy", file);
            assert!(results(&sandbox, &options) == clean, "{shape:?} {options}");
        }
    }
}

#[test]
fn wide_big_endian_types_are_swapped() {
    let sandbox = Sandbox::new();
    sandbox.save(">f4", &[1], &1.5f32.to_be_bytes());
    assert_eq!(sandbox.figures("stats in.npy")["sum"], 1.5);
    sandbox.save(">i8", &[1], &(-77i64).to_be_bytes());
    assert_eq!(sandbox.figures("stats in.npy")["sum"], -77.0);
}

#[test]
fn any_byte_but_zero_is_true() {
    let sandbox = Sandbox::new();
    sandbox.save("|b1", &[4], &[0u8, 1, 255, 0]);
    let figures = sandbox.figures("stats in.npy");
    assert_eq!((figures["dtype"].as_str(), figures["sum"].as_f64()), (Some("bool"), Some(2.0)));
}

#[test]
fn outputs_have_the_header_that_numpy_writes() {
    let sandbox = Sandbox::new();
    for (shape, text) in [(&[3][..], "(3,)"), (&[1, 3, 1], "(1, 3, 1)"), (&[4, 0], "(4, 0)")] {
        sandbox.save("|u1", shape, &vec![1u8; shape.iter().product()]);
        for (command, code) in [(COMMANDS[1], "<f4"), (COMMANDS[2], "<u4")] {
            sandbox.json(command);
            let header =
                format!("{{'descr': '{code}', 'fortran_order': False, 'shape': {text}, }}");
            let file = sandbox.read("out.npy");
            assert_eq!(file[..128], npy(1, &format!("{header:117}\n"), &[]));
            assert_eq!(file.len(), 128 + 4 * shape.iter().product::<usize>());
        }
    }
}
