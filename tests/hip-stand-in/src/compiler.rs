//! hipRTC, and the code objects that it makes: a header, and then a shared library for the CPU.

use std::ffi::{CStr, CString, c_char, c_int};
use std::process::Command;
use std::sync::LazyLock;

use libloading::Library;

const BEFORE: &str = concat!(
    "#define MODEL_LANES 64\n",
    include_str!("../../src/model/threads.h"),
    include_str!("builtins.h")
);
const AFTER: &str = include_str!("../../src/model/scheduler.h");
const OPTIONS: &str = "-std=c++17 -O1 -fvectorize -march=native -shared -fPIC -fvisibility=hidden -fno-strict-aliasing \
                       -ffp-contract=fast -U_FORTIFY_SOURCE -fuse-ld=lld -w";

const INVALID_INPUT: c_int = 3;
const INVALID_OPTION: c_int = 5;
const COMPILATION: c_int = 6;

#[derive(Clone, Copy)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    architecture: [u8; 6],
    entry: [u8; 50],
    library_bytes: usize,
}

const MAGIC: [u8; 8] = *b"stand-in";

/// The signature of `run_cluster` in `scheduler.h`.
pub(crate) type RunBlock =
    unsafe extern "C" fn(arguments: *const u64, sizes: *const u32, x: u32, y: u32, z: u32) -> bool;

#[derive(Clone)]
pub(crate) struct Code {
    pub(crate) architecture: [u8; 6],
    pub(crate) entry: CString,
    pub(crate) run: RunBlock,
    pub(crate) argument_words: usize,
}

/// Loads `image`, if hipRTC here made it.
pub(crate) unsafe fn load(image: *const u8) -> Option<Code> {
    // SAFETY: any code object is longer than the magic, and ours are as their header says. The library is
    // never unloaded.
    unsafe {
        (image.cast::<[u8; 8]>().read() == MAGIC).then_some(())?;
        let header = image.cast::<Header>().read_unaligned();
        let file = tempfile::NamedTempFile::new().ok()?;
        std::fs::write(
            &file,
            std::slice::from_raw_parts(image.add(size_of::<Header>()), header.library_bytes),
        )
        .ok()?;
        let library = Box::leak(Box::new(Library::new(file.path()).ok()?));
        Some(Code {
            architecture: header.architecture,
            entry: CStr::from_bytes_until_nul(&header.entry).ok()?.into(),
            run: *library.get("run_cluster").ok()?,
            argument_words: library.get::<unsafe extern "C" fn() -> u32>("argument_words").ok()?() as usize,
        })
    }
}

#[derive(Default)]
struct Program {
    source: String,
    entry: String,
    log: Vec<u8>,
    code: Vec<u8>,
}

impl Program {
    fn build(&self, architecture: &str) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
        let folder = tempfile::tempdir()?;
        let (source, library) = (folder.path().join("kernel.cpp"), folder.path().join("kernel.so"));
        // Unrolled, the large kernels take several times as long to build as to run.
        std::fs::write(&source, [BEFORE, &self.source.replace("#pragma unroll", "//"), AFTER].concat())?;
        let output = Command::new("clang++-22")
            .args(OPTIONS.split_whitespace())
            .args([
                format!("-D__{architecture}__"),
                format!("-DENTRY=kernwright::{}", self.entry),
                "-o".into(),
            ])
            .args([&library, &source])
            .output()?;
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
        let (library, mut entry) = (std::fs::read(library)?, [0; 50]);
        entry[..self.entry.len()].copy_from_slice(self.entry.as_bytes());
        Ok([&MAGIC, architecture.as_bytes(), &entry, &library.len().to_ne_bytes(), &library].concat())
    }
}

/// Marks this library as no real runtime. The name changes with the models, which keeps caches fresh.
#[unsafe(no_mangle)]
extern "C" fn kernwrightSoftwareModel() -> *const c_char {
    static NAME: LazyLock<CString> = LazyLock::new(|| {
        let hash = crc32fast::hash([BEFORE, AFTER, OPTIONS].concat().as_bytes());
        CString::new(format!("stand-in {hash:08x}")).expect("it has no NUL")
    });
    NAME.as_ptr()
}

unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller's string ends in NUL.
    unsafe { pointer.as_ref().map(|text| CStr::from_ptr(text).to_string_lossy().into_owned()) }
}

/// The program's name, less its extension, is taken for its entry point.
#[unsafe(no_mangle)]
unsafe extern "C" fn hiprtcCreateProgram(
    program: Option<&mut Option<Box<Program>>>,
    source: *const c_char,
    name: *const c_char,
    headers: c_int,
    _: *const *const c_char,
    _: *const *const c_char,
) -> c_int {
    // SAFETY: both are strings or null.
    let (Some(program), Some(source), Some(name), 0) =
        (unsafe { (program, text(source), text(name), headers) })
    else {
        return INVALID_INPUT;
    };
    *program =
        Some(Box::new(Program { source, entry: name.trim_end_matches(".hip").into(), ..Program::default() }));
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hiprtcCompileProgram(
    program: &mut Program,
    count: c_int,
    options: *const *const c_char,
) -> c_int {
    // SAFETY: there are `count` strings.
    let options: Vec<_> =
        (0..count as usize).filter_map(|index| unsafe { text(*options.add(index)) }).collect();
    let Some(architecture @ ("gfx942" | "gfx950")) =
        options.iter().find_map(|one| one.strip_prefix("--offload-arch="))
    else {
        return INVALID_OPTION;
    };
    match program.build(architecture) {
        Ok(code) => program.code = code,
        Err(log) => program.log = format!("{log}\0").into(),
    }
    if program.code.is_empty() { COMPILATION } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn hiprtcDestroyProgram(program: &mut Option<Box<Program>>) -> c_int {
    program.take().map_or(INVALID_INPUT, |_| 0)
}

macro_rules! output {
    ($field:ident, $size:ident, $fetch:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $size(program: &Program, size: &mut usize) -> c_int {
            *size = program.$field.len();
            0
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $fetch(program: &Program, to: *mut u8) -> c_int {
            // SAFETY: the caller has made room.
            unsafe { to.copy_from(program.$field.as_ptr(), program.$field.len()) };
            0
        }
    };
}

output!(log, hiprtcGetProgramLogSize, hiprtcGetProgramLog);
output!(code, hiprtcGetCodeSize, hiprtcGetCode);
