//! The threads that all backends of a process share.
//!
//! Each backend has a [`Team`]. A worker takes a seat in one and stays while that has jobs, so a
//! run of jobs takes no lock here. A caller that is short of seats asks for more, and the cores are
//! then divided evenly among the teams at work, their callers included. It wakes one worker at
//! most, and each worker that finds a seat wakes a few more.

use super::sync::{Arc, Condvar, Instant, Mutex, forks, lock, this_thread, thread, wait};
use super::team::{Task, Team};
use std::time::Duration;

/// How many others a worker wakes.
const FAN_OUT: usize = 3;
/// How long a caller that got too few seats goes on before it asks again.
const PATIENCE: Duration = Duration::from_millis(1);

/// A team, as the crew knows it.
struct Member {
    team: Arc<Team>,
    /// Whether a worker is in each of its seats, or has yet to leave it.
    taken: Vec<bool>,
    /// How many threads may run in all while it is open: its own number, or else the cores.
    capacity: usize,
    request: Option<Request>,
    /// How many threads it had a use for at the latest request of any team.
    demand: usize,
}

#[derive(Clone, Copy)]
struct Request {
    seats: usize,
    caller: usize,
    time: Instant,
}

impl Member {
    /// How many threads it has a use for, as `caller` asks for seats elsewhere.
    fn demand_beside(&self, caller: usize) -> usize {
        let is_busy = self.team.is_busy();
        match (self.request, self.team.seats()) {
            // A thread that takes turns among backends brings the workers along.
            (Some(request), _) if request.caller == caller && !is_busy => 0,
            (Some(request), _) if request.time.elapsed() < 2 * PATIENCE => request.seats,
            (_, 1) => is_busy.into(),
            (_, seats) => seats,
        }
    }
}

#[derive(Default)]
struct Roster {
    members: Vec<Member>,
    handles: Vec<thread::JoinHandle<()>>,
    /// It grows when the last team leaves, which ends the workers that there are then.
    generation: usize,
    asleep: usize,
}

impl Roster {
    fn capacity(&self) -> usize {
        self.members.iter().map(|member| member.capacity).max().unwrap_or(1)
    }

    fn position(&self, team: &Arc<Team>) -> Option<usize> {
        self.members.iter().position(|member| Arc::ptr_eq(&member.team, team))
    }

    /// Each free seat, after its member.
    fn vacancies(&self) -> impl Iterator<Item = (usize, usize)> {
        self.members.iter().enumerate().flat_map(|(index, member)| {
            let seats = (1..member.team.seats()).filter(|&seat| !member.taken[seat]);
            seats.map(move |seat| (index, seat))
        })
    }

    /// Gives a team as many of the seats that it wants as is fair, and says how many. The others
    /// keep what they use, up to a common limit.
    fn allot(&mut self, team: &Arc<Team>, request: Request) -> usize {
        for member in &mut self.members {
            if Arc::ptr_eq(&member.team, team) {
                member.request = Some(request);
                member.demand = request.seats;
            } else {
                member.demand = member.demand_beside(request.caller);
            }
        }
        let capacity = self.capacity();
        let total = |limit| self.members.iter().map(|m| m.demand.min(limit)).sum::<usize>();
        let limit = (1..=capacity).rfind(|&limit| total(limit) <= capacity).unwrap_or(1);
        for other in self.members.iter().filter(|member| !Arc::ptr_eq(&member.team, team)) {
            other.team.set_seats(|seats| seats.min(other.demand).min(limit));
        }
        let seats = request.seats.min(limit + capacity.saturating_sub(total(limit)));
        team.set_seats(|_| seats);
        seats
    }
}

/// A process's workers. A forked child has none of its parent's, and must not even wake them.
pub struct Crew {
    roster: Mutex<Roster>,
    vacancy: Condvar,
    forks: usize,
}

impl Crew {
    pub fn new() -> Self {
        Self { roster: Mutex::default(), vacancy: Condvar::new(), forks: forks() }
    }

    /// Whether the process has forked since it was made.
    pub fn is_orphaned(&self) -> bool {
        self.forks != forks()
    }

    fn ask(&self, team: &Arc<Team>, request: Request) -> usize {
        let mut roster = lock(&self.roster);
        let seats = roster.allot(team, request);
        let wakes = roster.asleep > 0 && roster.vacancies().next().is_some();
        drop(roster);
        if wakes {
            self.vacancy.notify_one();
        }
        seats
    }

    /// A worker's life.
    fn serve(&self, generation: usize) {
        let mut roster = lock(&self.roster);
        while roster.generation == generation {
            let Some((index, seat)) = roster.vacancies().next() else {
                roster.asleep += 1;
                roster = wait(&self.vacancy, roster);
                roster.asleep -= 1;
                continue;
            };
            roster.members[index].taken[seat] = true;
            let team = roster.members[index].team.clone();
            let wakes = roster.vacancies().take(FAN_OUT.min(roster.asleep)).count();
            drop(roster);
            (0..wakes).for_each(|_| self.vacancy.notify_one());
            team.help(seat);
            roster = lock(&self.roster);
            if let Some(index) = roster.position(&team) {
                roster.members[index].taken[seat] = false;
            }
        }
    }
}

/// One backend's use of a crew.
pub struct Workers {
    crew: &'static Crew,
    team: Arc<Team>,
    threads: usize,
    /// When it asked for seats, if it then got too few.
    refused: Option<Instant>,
}

impl Workers {
    /// Starts whatever workers the crew lacks for one more team. `threads` counts the caller's.
    pub fn join(crew: &'static Crew, threads: usize, cores: usize) -> Self {
        let team = Arc::new(Team::new(threads));
        let mut roster = lock(&crew.roster);
        roster.members.push(Member {
            team: team.clone(),
            taken: vec![false; threads],
            capacity: threads.max(cores),
            request: None,
            demand: 0,
        });
        let seats: usize = roster.members.iter().map(|member| member.taken.len() - 1).sum();
        let generation = roster.generation;
        for number in roster.handles.len()..seats.min(roster.capacity() - 1) {
            let builder = thread::Builder::new().name(format!("nn-cpu-{}", number + 1));
            // A worker that cannot be started is simply one that never helps.
            roster.handles.extend(builder.spawn(move || crew.serve(generation)).ok());
        }
        Self { crew, team, threads, refused: None }
    }

    pub fn are_orphaned(&self) -> bool {
        self.crew.is_orphaned()
    }

    /// Runs a job of `count` tasks, which is not 0, and returns when all have finished.
    pub fn run(&mut self, count: usize, task: Task) {
        let Self { crew, team, threads, refused } = self;
        let seats = count.min(*threads);
        let ask = || {
            if refused.is_none_or(|time| time.elapsed() >= PATIENCE) {
                let request = Request { seats, caller: this_thread(), time: Instant::now() };
                *refused = (crew.ask(team, request) < seats).then_some(request.time);
            }
        };
        // SAFETY: only `self` gives this team jobs, and nothing in `ask` can panic.
        unsafe { team.run(count, seats, task, ask) };
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        if self.are_orphaned() {
            return;
        }
        let mut roster = lock(&self.crew.roster);
        self.team.set_seats(|_| 1);
        roster.members.retain(|member| !Arc::ptr_eq(&member.team, &self.team));
        if roster.members.is_empty() {
            roster.generation += 1;
            self.crew.vacancy.notify_all();
            let handles = std::mem::take(&mut roster.handles);
            drop(roster);
            handles.into_iter().for_each(|worker| drop(worker.join()));
        }
    }
}
