//! How the command ends on a signal, a full disk and exhausted memory: truthfully, and with nothing left behind.

use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use crate::{Folder, has_wgpu};

impl Folder {
    /// A safetensors file of one f16 matrix of zeros, which take no room on the disk.
    fn save_zeros(&self, name: &str, rows: u64) {
        let bytes = 2 * rows * 4096;
        let header = format!(r#"{{"w":{{"dtype":"F16","shape":[{rows},4096],"data_offsets":[0,{bytes}]}}}}"#);
        let path = self.write(name, [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat());
        File::options().write(true).open(path).unwrap().set_len(8 + header.len() as u64 + bytes).unwrap();
    }

    /// Every file and folder in it, at any depth.
    fn tree(&self) -> Vec<String> {
        let paths = glob::glob(&format!("{}/**/*", self.0.path().display())).unwrap().flatten();
        paths.map(|path| path.strip_prefix(&self.0).unwrap().display().to_string()).collect()
    }

    /// Runs the command after `setting` a limit or a trap in the shell.
    fn command_after(&self, setting: &str, line: &str) -> Command {
        let mut shell = Command::new("sh");
        let script = format!("{setting}; exec \"$0\" {line}");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_kernwright")]).current_dir(&self.0);
        // Each thread's stack and heap take address space, however many cores there are.
        shell.env("RAYON_NUM_THREADS", "2").env("MALLOC_ARENA_MAX", "1");
        shell
    }

    /// Starts `command`, and waits until it is writing.
    fn start_writing(&self, mut command: Command) -> Child {
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let has_begun = |name: &String| {
            let file = self.0.path().join(name).metadata();
            name.contains(".kernwright-") && file.is_ok_and(|file| file.is_file() && file.len() > 0)
        };
        while !self.tree().iter().any(has_begun) {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        child
    }
}

fn send(signal: i32, child: &Child) {
    // SAFETY: the call touches no memory, and the child has not been waited for, so the id is still its own.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}

/// A new file, a new folder, and an empty folder that exists.
const OUTPUTS: [&str; 3] = ["out.safetensors", "new", "empty"];

fn with_a_large_model() -> Folder {
    let folder = Folder::new();
    folder.save_zeros("model/model.safetensors", 1 << 20);
    std::fs::create_dir(folder.0.path().join("empty")).unwrap();
    folder
}

#[test]
fn a_signal_while_writing_leaves_nothing() {
    let folder = with_a_large_model();
    let before = folder.tree();
    for output in OUTPUTS {
        for signals in [&[libc::SIGINT][..], &[libc::SIGTERM], &[libc::SIGINT, libc::SIGINT]] {
            let mut child = folder.start_writing(folder.command(&format!("quantize model -o {output}")));
            signals.iter().for_each(|&signal| send(signal, &child));
            let status = child.wait().unwrap();
            let expected =
                if signals[0] == libc::SIGINT { (Some(1), None) } else { (None, Some(signals[0])) };
            assert_eq!(((status.code(), status.signal()), &folder.tree()), (expected, &before), "{output}");
        }
    }
}

#[test]
fn a_signal_that_is_ignored_as_under_nohup_stays_so() {
    let folder = with_a_large_model();
    let mut child = folder.start_writing(folder.command_after("trap '' HUP", "quantize model -o new"));
    [libc::SIGHUP, libc::SIGTERM].into_iter().for_each(|signal| send(signal, &child));
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
}

#[test]
fn a_retry_clears_away_what_a_killed_run_left_but_not_a_live_ones() {
    for output in OUTPUTS {
        let folder = with_a_large_model();
        folder.save_zeros("small/model.safetensors", 1);
        let mut child = folder.start_writing(folder.command(&format!("quantize model -o {output}")));
        let has_partial = || folder.tree().iter().any(|name| name.contains(".kernwright-"));
        // This one fails only after it has looked at its output.
        assert_ne!(folder.run(&format!("quantize small --layout compressed-tensors -o {output}")).status, 0);
        assert_eq!(folder.run("dequantize small -o out.safetensors").status, 1);
        child.kill().and_then(|()| child.wait()).unwrap();
        assert!(has_partial());
        folder.json(&format!("quantize small -o {output}"));
        assert!(!has_partial(), "{:?}", folder.tree());
    }
}

#[test]
fn a_write_that_fails_is_an_error_and_leaves_nothing() {
    let folder = with_a_large_model();
    let before = folder.tree();
    for line in ["quantize model -o new", "quantize model -o empty", "qr --random 99x99 --mode r -o r.npy"] {
        let output = folder.command_after("ulimit -f 16", line).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write"), "{line}: {output:?}");
        assert_eq!((output.status.code(), &folder.tree()), (Some(1), &before), "{line}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_result_that_cannot_be_printed_is_a_failure_unless_its_reader_left() {
    let (folder, full) = (Folder::new(), || File::create("/dev/full").unwrap());
    for line in ["qr --random 8x8 --json", "qr --random 8x8", "--help"] {
        assert_eq!(
            folder.command(line).stdout(full()).stderr(full()).status().unwrap().code(),
            Some(1),
            "{line}"
        );
        let (_, unread) = std::io::pipe().unwrap();
        assert!(folder.command(line).stdout(unread).status().unwrap().success(), "{line}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn running_out_of_host_memory_is_an_error_and_leaves_nothing() {
    let folder = Folder::new();
    folder.save_zeros("a.safetensors", 40_000);
    folder.save_zeros("model/model.safetensors", 80_000);
    let before = folder.tree();
    // Each input can be mapped within the limit, but not copied as well.
    for line in [
        "qr a.safetensors --dtype f64",
        "qr --random 9000x9000 --dtype f64",
        "matmul --random 30000x30000x32",
        "quantize model --transpose w",
    ] {
        let line = format!("{line} --backend cpu -o out.safetensors");
        let output = folder.command_after("ulimit -v 1000000", &line).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("out of memory"), "{line}: {output:?}");
        assert_eq!((output.status.code(), &folder.tree()), (Some(1), &before), "{line}");
    }
}

#[test]
fn tune_fails_when_it_cannot_keep_its_results() {
    let folder = Folder::new();
    if has_wgpu(&folder) {
        folder.write("cache", "a file in the folder's place");
        let ran = folder.run("tune qr --shape 1x8x8 --backend wgpu");
        assert!(ran.status == 1 && ran.errors.contains("cannot be kept"), "{}", ran.errors);
    }
}
