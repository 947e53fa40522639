//! Threads: how many there are, sharing work among them, and stopping them.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Stop;

/// How often the calling thread asks whether to give up.
const POLL: Duration = Duration::from_millis(100);

static LIMIT: AtomicUsize = AtomicUsize::new(0);
static SHARED: Mutex<Option<Shared>> = Mutex::new(None);

/// What one process knows about its CPUs.
struct Shared {
    process: u32,
    cpus: usize,
    default: usize,
    pool: Option<Arc<ThreadPool>>,
}

fn with_shared<R>(body: impl FnOnce(&mut Shared) -> R) -> R {
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    let process = std::process::id();
    // A fork inherits the pool but not its threads, so even dropping it could wait for ever.
    std::mem::forget(shared.take_if(|shared| shared.process != process));
    body(shared.get_or_insert_with(|| {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let default = ["BREGMA_NUM_THREADS", "OMP_NUM_THREADS"]
            .into_iter()
            .filter_map(|name| std::env::var(name).ok()?.split(',').next()?.trim().parse().ok())
            .find(|&count| count > 0)
            .unwrap_or(cpus);
        Shared { process, cpus, default, pool: None }
    }))
}

impl Shared {
    fn threads(&self) -> usize {
        match LIMIT.load(Relaxed) {
            0 => self.default,
            limit => limit,
        }
        .min(self.cpus)
    }
}

/// Caps the number of threads. `None` returns to what the environment says.
pub fn set_threads(count: Option<usize>) {
    LIMIT.store(count.unwrap_or(0), Relaxed);
}

pub fn threads() -> usize {
    with_shared(|shared| shared.threads())
}

/// The calling thread and its helpers, for the length of one job.
pub struct Team<'a> {
    helpers: Option<Arc<ThreadPool>>,
    interrupted: &'a (dyn Fn() -> bool + Sync),
    asked: Mutex<Instant>,
}

impl<'a> Team<'a> {
    /// The calling thread alone. It calls `interrupted` now and then, and gives up on `true`.
    pub fn alone(interrupted: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Team { helpers: None, interrupted, asked: Mutex::new(Instant::now()) }
    }

    /// As many threads as a job of `values` numbers is worth. No thread may fork during this call.
    pub fn for_job(values: usize, interrupted: &'a (dyn Fn() -> bool + Sync)) -> Self {
        // Below this, waking a thread takes longer than the work.
        const WORTH_SHARING: usize = 1 << 17;
        let mut team = Self::alone(interrupted);
        if values >= WORTH_SHARING {
            team.helpers = with_shared(|shared| {
                let helpers = shared.threads() - 1;
                if shared.pool.as_ref().map_or(0, |pool| pool.current_num_threads()) != helpers {
                    let builder = ThreadPoolBuilder::new()
                        .num_threads(helpers)
                        .thread_name(|i| format!("bregma-{i}"));
                    // If the system refuses more threads, the caller does all the work.
                    shared.pool =
                        (helpers > 0).then(|| builder.build().ok()).flatten().map(Arc::new);
                }
                shared.pool.clone()
            });
        }
        team
    }

    pub fn size(&self) -> usize {
        1 + self.helpers.as_ref().map_or(0, |pool| pool.current_num_threads())
    }

    /// Fails if the job should be given up. Only for the calling thread.
    pub fn check(&self) -> Result<(), Stop> {
        let mut asked = self.asked.lock().unwrap_or_else(PoisonError::into_inner);
        if asked.elapsed() >= POLL {
            if (self.interrupted)() {
                return Err(Stop::Interrupted);
            }
            *asked = Instant::now();
        }
        Ok(())
    }

    /// Splits `0..len` into ranges of `chunk` and calls `work` on each, with one state from `start`
    /// per thread, and returns the states. Of several errors, the earliest range's is returned.
    pub fn share<W: Send>(
        &self,
        len: usize,
        chunk: usize,
        start: impl Fn() -> Result<W, Stop> + Sync,
        work: impl Fn(&mut W, Range<usize>) -> Result<(), Stop> + Sync,
    ) -> Result<Vec<W>, Stop> {
        let (next, stopped) = (AtomicUsize::new(0), AtomicBool::new(false));
        let outcomes = Mutex::new(Vec::new());
        let take_part = |is_caller: bool| {
            let mut first = 0;
            let outcome = start().and_then(|mut state| {
                while !stopped.load(Relaxed) {
                    first = next.fetch_add(chunk, Relaxed);
                    if first >= len {
                        break;
                    }
                    work(&mut state, first..len.min(first + chunk))?;
                    if is_caller && len > chunk {
                        self.check().inspect_err(|_| first = 0)?;
                    }
                }
                Ok(state)
            });
            stopped.fetch_or(outcome.is_err(), Relaxed);
            outcomes.lock().unwrap_or_else(PoisonError::into_inner).push((first, outcome));
        };
        match &self.helpers {
            Some(pool) if len > chunk => pool.in_place_scope(|scope| {
                for _ in 1..self.size().min(len.div_ceil(chunk)) {
                    scope.spawn(|_| take_part(false));
                }
                take_part(true);
            }),
            _ => take_part(true),
        }
        let mut outcomes = outcomes.into_inner().unwrap_or_else(PoisonError::into_inner);
        outcomes.sort_by_key(|(first, _)| *first);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    /// Maps `items` on the team's threads, each of which has a state of its own.
    pub fn map<T: Send, R: Send, S: Default + Send>(
        &self,
        items: impl Iterator<Item = T>,
        work: impl Fn(&mut S, T) -> Result<R, Stop> + Sync,
    ) -> Result<Vec<R>, Stop> {
        let slots: Vec<_> = items.map(|item| Mutex::new((Some(item), None))).collect();
        self.share(
            slots.len(),
            1,
            || Ok(S::default()),
            |state, range| {
                let mut slot = slots[range.start].lock().expect("each slot is locked once");
                slot.1 = slot.0.take().map(|item| work(state, item)).transpose()?;
                Ok(())
            },
        )?;
        Ok(slots.into_iter().filter_map(|slot| slot.into_inner().ok()?.1).collect())
    }
}
