//! The few calls of MPI that nn makes, in each of its three ABIs. They differ in their constants.

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use nn_host::{Error, ErrorKind, Result};
use std::env;
use std::ffi::{CStr, OsString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr::null_mut;

const OPEN_MPI: &[&str] = &["libmpi.so.40", "libmpi.40.dylib"];
const OTHERS: &[&str] = &["libmpi.so.12", "libmpich.so.12", "libmpi.12.dylib", "libmpi_abi.so.1"];
/// MPI counts elements in an `int`.
const MOST_ELEMENTS: usize = 1 << 28;

/// Numbers that are summed in place.
pub(crate) enum Floats<'a> {
    F32(&'a mut [f32]),
    F64(&'a mut [f64]),
}

/// The calls among all ranks. Each rank must make the same ones, with slices of the same lengths.
pub(crate) trait Collectives {
    /// This rank, and how many there are.
    fn place(&self) -> [usize; 2];
    /// Each rank's words.
    fn gather(&self, own: [u64; 2]) -> Result<Vec<[u64; 2]>>;
    fn broadcast(&self, root: usize, bytes: &mut [u8]) -> Result<()>;
    fn sum(&self, numbers: Floats) -> Result<()>;
}

fn unavailable(text: String) -> Error {
    Error::new(ErrorKind::Unavailable, text)
}

fn check(name: &str, status: c_int) -> Result<()> {
    if status == 0 {
        Ok(())
    } else {
        Err(unavailable(format!("{name} failed with status {status}")))
    }
}

/// Loads a library and starts MPI, which ends when the result is dropped. It stays on this thread.
pub(crate) fn start() -> Result<Box<dyn Collectives>> {
    // MPI leaves threads and exit handlers behind, so its code must stay.
    let library = ManuallyDrop::new(load()?);
    let address = |name| {
        // SAFETY: a symbol's address is a pointer.
        unsafe { symbol::<*mut c_void>(&library, name) }
    };
    if let Ok(world) = address("ompi_mpi_comm_world") {
        let handles = Handles {
            world,
            byte: address("ompi_mpi_byte")?,
            float: address("ompi_mpi_float")?,
            double: address("ompi_mpi_double")?,
            sum: address("ompi_mpi_op_sum")?,
        };
        // SAFETY: only Open MPI has these symbols, and its handles are their addresses.
        return unsafe { Mpi::start(&library, handles, 1, 1) };
    }
    if has_standard_abi(&library) {
        let handles = Handles::of(
            [0x101, 0x247, 0x210, 0x214, 0x21].map(std::ptr::without_provenance_mut::<c_void>),
        );
        // SAFETY: these are the constants of MPI 5's ABI.
        return unsafe { Mpi::start(&library, handles, 1, 1024) };
    }
    let version = version(&library)?;
    if version.contains("MPICH") || version.contains("Intel") {
        let handles =
            Handles::<c_int>::of([0x4400_0000, 0x4c00_010d, 0x4c00_040a, 0x4c00_080b, 0x5800_0003]);
        // SAFETY: these are the constants of MPICH's ABI, which Intel's library shares.
        return unsafe { Mpi::start(&library, handles, usize::MAX, 1) };
    }
    Err(unavailable(format!(
        "the MPI library {version:?} has the ABI of neither Open MPI, MPICH nor MPI 5. Set \
         NN_MPI_LIBRARY to one that has."
    )))
}

fn load() -> Result<Library> {
    // MPICH's launcher sets this variable.
    let usual =
        if env::var_os("PMI_SIZE").is_some() { [OTHERS, OPEN_MPI] } else { [OPEN_MPI, OTHERS] };
    let given = env::var_os("NN_MPI_LIBRARY").filter(|name| !name.is_empty());
    let names = given
        .map_or_else(|| usual.concat().iter().map(OsString::from).collect(), |name| vec![name]);
    let mut causes = Vec::new();
    for name in names {
        // SAFETY: the system's MPI library, or the one that the user names, is trusted code. Its
        // own plugins need its symbols to be global.
        match unsafe { Library::open(Some(&*name), RTLD_NOW | RTLD_GLOBAL) } {
            Ok(library) => return Ok(library),
            Err(why) => causes.push(std::error::Error::source(&why).unwrap_or(&why).to_string()),
        }
    }
    Err(unavailable(format!(
        "there is no MPI library. Install Open MPI (on Debian, openmpi-bin) or MPICH, or set \
         NN_MPI_LIBRARY to its file.\n  {}",
        causes.join("\n  ")
    )))
}

/// # Safety
/// `T` is the type of the symbol's address, and the library stays loaded.
unsafe fn symbol<T: Copy>(library: &Library, name: &str) -> Result<T> {
    // SAFETY: the caller's promise.
    let found = unsafe { library.get::<T>(name) };
    found.map(|symbol| *symbol).map_err(|_| {
        unavailable(format!("the library lacks {name}. Set NN_MPI_LIBRARY to one of MPI."))
    })
}

fn has_standard_abi(library: &Library) -> bool {
    type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
    let (mut major, mut minor) = (0, 0);
    // SAFETY: MPI 5 gives it this signature, and allows it before MPI has started.
    unsafe {
        symbol::<GetVersion>(library, "MPI_Abi_get_version")
            .map(|get| get(&mut major, &mut minor))
            .ok()
    };
    major == 1
}

fn version(library: &Library) -> Result<String> {
    type GetVersion = unsafe extern "C" fn(*mut u8, *mut c_int) -> c_int;
    let mut text = vec![0; 1 << 16];
    // SAFETY: MPI gives it this signature, and allows it before MPI has started. No library's
    // longest text comes near the buffer's size.
    unsafe { symbol::<GetVersion>(library, "MPI_Get_library_version")?(text.as_mut_ptr(), &mut 0) };
    Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into())
}

struct Handles<H> {
    world: H,
    byte: H,
    float: H,
    double: H,
    sum: H,
}

impl<H> Handles<H> {
    fn of([world, byte, float, double, sum]: [H; 5]) -> Self {
        Self { world, byte, float, double, sum }
    }
}

/// A started library whose handles have the type `H`.
struct Mpi<H> {
    handles: Handles<H>,
    in_place: *const c_void,
    place: [usize; 2],
    allgather: unsafe extern "C" fn(*const c_void, c_int, H, *mut c_void, c_int, H, H) -> c_int,
    allreduce: unsafe extern "C" fn(*const c_void, *mut c_void, c_int, H, H, H) -> c_int,
    bcast: unsafe extern "C" fn(*mut c_void, c_int, H, c_int, H) -> c_int,
    finalize: unsafe extern "C" fn() -> c_int,
}

impl<H: Copy + 'static> Mpi<H> {
    /// # Safety
    /// The handles and the values of `MPI_IN_PLACE` and `MPI_THREAD_FUNNELED` are the library's,
    /// which stays loaded.
    unsafe fn start(
        library: &Library,
        handles: Handles<H>,
        in_place: usize,
        funneled: c_int,
    ) -> Result<Box<dyn Collectives>> {
        type Init =
            unsafe extern "C" fn(*mut c_int, *mut *mut *mut c_char, c_int, *mut c_int) -> c_int;
        type Flag = unsafe extern "C" fn(*mut c_int) -> c_int;
        type Ask<H> = unsafe extern "C" fn(H, *mut c_int) -> c_int;
        let (mut has_started, mut rank, mut size) = (0, 0, 0);
        // SAFETY: each type is the function's signature in the standard, with the caller's handles.
        // MPI_Init_thread is called once, and takes null for the program's arguments.
        unsafe {
            let allgather = symbol(library, "MPI_Allgather")?;
            let allreduce = symbol(library, "MPI_Allreduce")?;
            let bcast = symbol(library, "MPI_Bcast")?;
            let finalize = symbol(library, "MPI_Finalize")?;
            symbol::<Flag>(library, "MPI_Initialized")?(&mut has_started);
            if has_started != 0 {
                return Err(crate::invalid(
                    "MPI was started by other code, and can start only once",
                ));
            }
            let init = symbol::<Init>(library, "MPI_Init_thread")?;
            check("MPI_Init_thread", init(null_mut(), null_mut(), funneled, &mut 0))?;
            symbol::<Ask<H>>(library, "MPI_Comm_rank")?(handles.world, &mut rank);
            symbol::<Ask<H>>(library, "MPI_Comm_size")?(handles.world, &mut size);
            let in_place = std::ptr::without_provenance(in_place);
            let place = [rank as usize, size as usize];
            Ok(Box::new(Self { handles, in_place, place, allgather, allreduce, bcast, finalize }))
        }
    }

    fn sum_as<T>(&self, datatype: H, numbers: &mut [T]) -> Result<()> {
        let Handles { sum, world, .. } = self.handles;
        numbers.chunks_mut(MOST_ELEMENTS).try_for_each(|part| {
            let (start, count) = (part.as_mut_ptr().cast(), part.len() as c_int);
            // SAFETY: the part holds so many elements, and both callers give their datatype.
            check("MPI_Allreduce", unsafe {
                (self.allreduce)(self.in_place, start, count, datatype, sum, world)
            })
        })
    }
}

impl<H: Copy + 'static> Collectives for Mpi<H> {
    fn place(&self) -> [usize; 2] {
        self.place
    }

    fn gather(&self, own: [u64; 2]) -> Result<Vec<[u64; 2]>> {
        let Handles { byte, world, .. } = self.handles;
        let mut all = vec![own; self.place[1]];
        let (from, to, bytes) =
            (own.as_ptr().cast(), all.as_mut_ptr().cast(), size_of_val(&own) as c_int);
        // SAFETY: `all` has room for so many bytes from each rank.
        check("MPI_Allgather", unsafe {
            (self.allgather)(from, bytes, byte, to, bytes, byte, world)
        })?;
        Ok(all)
    }

    fn broadcast(&self, root: usize, bytes: &mut [u8]) -> Result<()> {
        let Handles { byte, world, .. } = self.handles;
        bytes.chunks_mut(MOST_ELEMENTS).try_for_each(|part| {
            let (start, count) = (part.as_mut_ptr().cast(), part.len() as c_int);
            // SAFETY: the part holds so many bytes.
            check("MPI_Bcast", unsafe { (self.bcast)(start, count, byte, root as c_int, world) })
        })
    }

    fn sum(&self, numbers: Floats) -> Result<()> {
        match numbers {
            Floats::F32(numbers) => self.sum_as(self.handles.float, numbers),
            Floats::F64(numbers) => self.sum_as(self.handles.double, numbers),
        }
    }
}

impl<H> Drop for Mpi<H> {
    fn drop(&mut self) {
        // SAFETY: this thread started MPI, as a pointer keeps `Mpi` from being sent, and no call follows.
        unsafe { (self.finalize)() };
    }
}
