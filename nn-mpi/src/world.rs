//! The ranks of a job, and how they come to one outcome.

use crate::invalid;
use crate::library::{self, Collectives};
use nn_host::{Error, ErrorKind, Options, Result};
use std::cell::Cell;
use std::fmt::{self, Display};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, thread};

/// What a rank says when it meets the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Topic(u64);

impl Topic {
    const LEAVE: Self = Self(0);
    const FAILURE: Self = Self(1);
    const AGREE: Self = Self(2);
    const EXPECT_SAME: Self = Self(3);
    pub const BROADCAST: Self = Self(4);
    /// Each `DataParallel` takes the next one.
    const FIRST_STEP: Self = Self(5);

    fn name(self) -> String {
        match self {
            Self::AGREE => "agree or on_first".into(),
            Self::EXPECT_SAME => "expect_same".into(),
            Self::BROADCAST => "broadcast".into(),
            Self(number) => format!("a step of DataParallel {}", number - Self::FIRST_STEP.0),
        }
    }
}

/// This process's place among the ranks of an MPI job. Clones share it, and it stays on its thread.
///
/// All ranks must call [`agree`](Self::agree), [`on_first`](Self::on_first),
/// [`expect_same`](Self::expect_same) and [`broadcast`](Self::broadcast) in the same order. Dropping
/// the last clone ends MPI, and makes those calls fail on the other ranks.
#[derive(Clone)]
pub struct World(Rc<Member>);

struct Member {
    mpi: Box<dyn Collectives>,
    /// A rank that has left, after which there are no more meetings.
    absent: Cell<Option<usize>>,
    next_step: Cell<Topic>,
    local_rank: usize,
    threads: usize,
}

pub(crate) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Numbers that stand for this machine, and for the cores on which this process may run.
fn whereabouts() -> [u64; 2] {
    #[cfg(target_os = "linux")]
    let cores = hash(rustix::thread::sched_getaffinity(None).ok());
    #[cfg(not(target_os = "linux"))]
    let cores = 0;
    [hash(rustix::system::uname().nodename()), cores]
}

impl World {
    /// Starts MPI. Without `mpirun`, the process is the only rank.
    ///
    /// It loads Open MPI, MPICH or a library with MPI 5's ABI: the file that `NN_MPI_LIBRARY` names,
    /// or else the system's.
    ///
    /// # Errors
    /// There is no such library, it does not belong to the launcher, or this process has joined before.
    pub fn join() -> Result<Self> {
        static IS_TAKEN: AtomicBool = AtomicBool::new(false);
        if IS_TAKEN.swap(true, Ordering::SeqCst) {
            return Err(invalid("a process can join its MPI job only once. Clone that World."));
        }
        let mpi = library::start().inspect_err(|_| IS_TAKEN.store(false, Ordering::SeqCst))?;
        let [rank, size] = mpi.place();
        let launched =
            ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"].iter().find_map(|name| env::var(name).ok());
        if let Some(launched) = launched.filter(|count| size == 1 && count != "1") {
            let text = format!(
                "the launcher has started {launched} ranks, but the MPI library sees only this one. \
                 Set NN_MPI_LIBRARY to the launcher's own library."
            );
            return Err(Error::new(ErrorKind::Unavailable, text));
        }
        let own = whereabouts();
        let all = mpi.gather(own)?;
        let local_rank = all[..rank].iter().filter(|other| other[0] == own[0]).count();
        let sharers = all.iter().filter(|&&other| other == own).count();
        let threads = (thread::available_parallelism().map_or(1, usize::from) / sharers).max(1);
        Ok(Self(Rc::new(Member {
            mpi,
            absent: Cell::new(None),
            next_step: Topic::FIRST_STEP.into(),
            local_rank,
            threads,
        })))
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.0.mpi.place()[0]
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.0.mpi.place()[1]
    }

    /// Its number among the ranks of this machine, by which to choose a GPU.
    pub fn local_rank(&self) -> usize {
        self.0.local_rank
    }

    /// Options that divide the cores among the ranks that share them, unless `NN_THREADS` is set.
    pub fn options(&self) -> Options {
        match env::var("NN_THREADS") {
            Ok(count) if !count.trim().is_empty() => Options::new(),
            _ => Options::new().threads(self.0.threads),
        }
    }

    /// This rank's rows of a batch. The shards differ by at most one row, and may be empty.
    pub fn shard(&self, rows: usize) -> Range<usize> {
        let start = |rank: usize| rows / self.size() * rank + rank.min(rows % self.size());
        start(self.rank())..start(self.rank() + 1)
    }

    /// Gives back an outcome, unless another rank's is an error: then that, with its rank.
    ///
    /// An error reaches the others in whichever call they wait. So `world.agree(train(&world))` tells
    /// all ranks why one has stopped.
    pub fn agree<T, E: Display + From<Error>>(&self, outcome: Result<T, E>) -> Result<T, E> {
        let met = self.meet(Topic::AGREE, outcome.as_ref().map(|_| 0));
        outcome.and_then(|value| Ok(met.map(|_| value)?))
    }

    /// Runs `work`, such as saving a checkpoint, on rank 0 alone. All ranks wait, and get its outcome.
    pub fn on_first<E: Display + From<Error>>(
        &self,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        self.agree(if self.rank() == 0 { work() } else { Ok(()) })
    }

    /// Checks that all ranks have the same text, such as a checksum of their data.
    ///
    /// # Errors
    /// On every rank: "the ranks have different `what`", with the first lines that differ.
    pub fn expect_same(&self, what: &str, text: impl Display) -> Result<()> {
        let own = text.to_string();
        let lengths = self.meet(Topic::EXPECT_SAME, Ok::<_, Error>(own.len() as u64))?;
        let first = self.text_of(0, lengths[0], &own)?;
        let lines = |text| str::split(text, '\n').map(Some).chain([None]);
        let difference = lines(&first).zip(lines(&own)).find(|(first, own)| first != own);
        self.agree(difference.map_or(Ok(()), |(first, own)| {
            let [first, own] = [first, own].map(|line| line.unwrap_or("nothing more"));
            let rank = self.rank();
            Err(invalid(format!(
                "the ranks have different {what}: rank 0 has {first}, and rank {rank} has {own}"
            )))
        }))
    }

    /// A topic for the steps of one more `DataParallel`.
    pub(crate) fn new_topic(&self) -> Topic {
        self.0.next_step.replace(Topic(self.0.next_step.get().0 + 1))
    }

    pub(crate) fn mpi(&self) -> &dyn Collectives {
        &*self.0.mpi
    }

    /// Gives each rank's number, if all have one and have come for the same topic.
    pub(crate) fn meet(&self, topic: Topic, number: Result<u64, impl Display>) -> Result<Vec<u64>> {
        let has_left = |rank| invalid(format!("rank {rank} has ended, while the others go on"));
        if let Some(rank) = self.0.absent.get() {
            return Err(has_left(rank));
        }
        let (own, why) = match number {
            Ok(number) => ([topic.0, number], String::new()),
            Err(why) => ([Topic::FAILURE.0, why.to_string().len() as u64], why.to_string()),
        };
        let all = self.mpi().gather(own)?;
        let first_with = |topic: Topic| all.iter().position(|said| said[0] == topic.0);
        if let Some(rank) = first_with(Topic::LEAVE) {
            self.0.absent.set(Some(rank));
            return Err(has_left(rank));
        }
        if let Some(rank) = first_with(Topic::FAILURE) {
            return Err(invalid(format!(
                "on rank {rank}: {}",
                self.text_of(rank, all[rank][1], &why)?
            )));
        }
        if let Some(rank) = all.iter().position(|said| said[0] != all[0][0]) {
            let [first, other] = [0, rank].map(|rank| Topic(all[rank][0]).name());
            return Err(invalid(format!(
                "the ranks make different calls: rank 0 is in {first}, and rank {rank} in {other}. \
                 Give all the same number of steps."
            )));
        }
        Ok(all.iter().map(|said| said[1]).collect())
    }

    /// The text of one rank, whose length all know.
    fn text_of(&self, rank: usize, length: u64, own: &str) -> Result<String> {
        let mut bytes = Vec::from(own);
        bytes.resize(length as usize, 0);
        self.mpi().broadcast(rank, &mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.absent.get().is_none() {
            self.mpi.gather([Topic::LEAVE.0, 0]).ok();
        }
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "World(rank {} of {})", self.rank(), self.size())
    }
}
