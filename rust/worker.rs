//! One thread's share of a job: the first pass over its instances, and the retries that this leaves.

use std::iter::Sum;
use std::ops::Range;

use crate::Stop;
use crate::kernels::{Kernels, Pass, Retries, Schedule};
use crate::layout::{Job, Tile};
use crate::simd::Vector;
use crate::team::Team;

/// How many instances each [`Pass`] served, at once or as a retry. Tests hold the cheap passes to the
/// inputs that they are meant for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally(pub [usize; Pass::ALL.len()]);

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Tally::default(), |a, b| Tally(std::array::from_fn(|i| a.0[i] + b.0[i])))
    }
}

type Buffers<'a, V> = (Tile<'a, V>, Kernels<V>);

pub struct Worker<'a, V: Vector> {
    job: &'a Job<'a>,
    team: Option<&'a Team<'a>>,
    fast: Buffers<'a, V>,
    /// Most jobs never need these.
    careful: Option<Box<Buffers<'a, V::Double>>>,
    /// For each pass, its schedule once it has run, and the instances that wait for it.
    schedules: [Option<Schedule>; Pass::ALL.len()],
    queues: [Vec<usize>; Pass::ALL.len()],
    pub tally: Tally,
}

impl<'a, V: Vector> Worker<'a, V> {
    /// With a `team`, the blocks of each row are shared among its threads.
    ///
    /// # Safety
    /// As for [`Tile::new`].
    pub unsafe fn new(job: &'a Job<'a>, team: Option<&'a Team<'a>>) -> Result<Self, Stop> {
        // SAFETY: by this function's contract.
        let fast = (unsafe { Tile::new(job, team)? }, Kernels::new(job));
        let (schedules, queues, tally) = Default::default();
        Ok(Worker { job, team, fast, careful: None, schedules, queues, tally })
    }

    fn schedule(&mut self, pass: Pass) -> Schedule {
        *self.schedules[pass as usize].get_or_insert_with(|| Schedule::new(self.job, pass))
    }

    pub fn work(&mut self, instances: Range<usize>) -> Result<(), Stop> {
        let (schedule, size) = (self.schedule(Pass::First), self.fast.0.capacity());
        self.tally.0[Pass::First as usize] += instances.len();
        for first in instances.clone().step_by(size) {
            let (tile, kernels) = &mut self.fast;
            tile.select_run(first..instances.end, schedule.request);
            let retries = kernels.measure(tile, Pass::First, schedule)?;
            // Those that wait are best gathered while they are still in cache.
            if self.enqueue(&retries) >= 4 * size {
                self.retry(size)?;
            }
        }
        self.retry(1)?;
        self.run_f64_fallback()
    }

    /// Notes what the fast tile has left over. Returns the length of the longest queue that grew, but
    /// for the careful pass's.
    #[inline(always)]
    fn enqueue(&mut self, retries: &Retries) -> usize {
        let (tile, mut longest) = (&self.fast.0, 0);
        for &pass in &Pass::ALL[1..] {
            let (i, queue) = (pass as usize, &mut self.queues[pass as usize]);
            if retries.served[i] != 0 {
                self.tally.0[i] += tile.instances_in(retries.served[i]).len();
            }
            if retries.waiting[i] != 0 {
                queue.extend(tile.instances_in(retries.waiting[i]));
                longest = longest.max(if pass == Pass::Careful { 0 } else { queue.len() });
            }
        }
        longest
    }

    /// Runs each pass between the first and the careful one, while `least` instances wait for it.
    fn retry(&mut self, least: usize) -> Result<(), Stop> {
        for &pass in &Pass::ALL[1..Pass::Careful as usize] {
            while self.queues[pass as usize].len() >= least {
                let schedule = self.schedule(pass);
                let ((tile, kernels), queue) = (&mut self.fast, &mut self.queues[pass as usize]);
                let left = queue.len().saturating_sub(tile.capacity());
                // SAFETY: the first pass has written these instances' results.
                unsafe { tile.revisit(&queue[left..], schedule.request) };
                queue.truncate(left);
                let retries = kernels.measure(tile, pass, schedule)?;
                self.enqueue(&retries);
            }
        }
        Ok(())
    }

    fn run_f64_fallback(&mut self) -> Result<(), Stop> {
        let queue = std::mem::take(&mut self.queues[Pass::Careful as usize]);
        if queue.is_empty() {
            return Ok(());
        }
        self.tally.0[Pass::Careful as usize] += queue.len();
        let schedule = self.schedule(Pass::Careful);
        let (tile, kernels) = &mut **match &mut self.careful {
            Some(careful) => careful,
            None => {
                // SAFETY: by the contract of `new`.
                let tile = unsafe { Tile::new(self.job, self.team)? };
                self.careful.insert(Box::new((tile, Kernels::new(self.job))))
            }
        };
        for numbers in queue.chunks(tile.capacity()) {
            // SAFETY: the first pass has written these instances' results.
            unsafe { tile.revisit(numbers, schedule.request) };
            kernels.measure_carefully(tile, schedule)?;
        }
        Ok(())
    }
}
