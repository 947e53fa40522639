//! One thread's share of a job: the first pass over its instances, and the retries that this leaves.

use std::ops::Range;

use crate::Stop;
use crate::kernels::{Kernels, Pass, Retries, Schedule};
use crate::layout::{Job, Tile};
use crate::simd::Vector;
use crate::team::Team;

type Buffers<'a, V> = (Tile<'a, V>, Kernels<V>);

pub struct Worker<'a, V: Vector> {
    job: &'a Job<'a>,
    team: Option<&'a Team<'a>>,
    fast: Buffers<'a, V>,
    /// Most jobs never need these.
    careful: Option<Box<Buffers<'a, V::Double>>>,
    /// For each pass that has run.
    schedules: [Option<Schedule>; Pass::ALL.len()],
    pub retries: Retries,
}

impl<'a, V: Vector> Worker<'a, V> {
    /// With a `team`, the blocks of each row are shared among its threads.
    ///
    /// # Safety
    /// As for [`Tile::new`].
    pub unsafe fn new(job: &'a Job<'a>, team: Option<&'a Team<'a>>) -> Result<Self, Stop> {
        // SAFETY: by this function's contract.
        let fast = (unsafe { Tile::new(job, team)? }, Kernels::new(job));
        let (schedules, retries) = Default::default();
        Ok(Worker { job, team, fast, careful: None, schedules, retries })
    }

    fn schedule(&mut self, pass: Pass) -> Schedule {
        *self.schedules[pass as usize].get_or_insert_with(|| Schedule::new(self.job, pass))
    }

    pub fn work(&mut self, mut instances: Range<usize>) -> Result<(), Stop> {
        let (schedule, size) = (self.schedule(Pass::First), self.fast.0.capacity());
        while self.fast.0.select_next(&mut instances, schedule.request) {
            let (tile, kernels) = &mut self.fast;
            self.retries.tally[Pass::First as usize] += tile.count();
            kernels.measure(tile, Pass::First, schedule, &mut self.retries)?;
            // Those that wait are best gathered while they are still in cache.
            if self.retries.arrivals >= 4 * size {
                self.retries.arrivals = 0;
                self.retry(size)?;
            }
        }
        self.retry(1)?;
        self.retry_carefully()
    }

    /// Runs each pass between the first and the careful one, while `least` instances wait for it.
    fn retry(&mut self, least: usize) -> Result<(), Stop> {
        for &pass in &Pass::ALL[1..Pass::Careful as usize] {
            while self.retries.queues[pass as usize].len() >= least {
                let schedule = self.schedule(pass);
                let ((tile, kernels), queue) =
                    (&mut self.fast, &mut self.retries.queues[pass as usize]);
                let left = queue.len().saturating_sub(tile.capacity());
                // SAFETY: the first pass has written these instances' results.
                unsafe { tile.revisit(&queue[left..], schedule.request) };
                queue.truncate(left);
                kernels.measure(tile, pass, schedule, &mut self.retries)?;
            }
        }
        Ok(())
    }

    fn retry_carefully(&mut self) -> Result<(), Stop> {
        let queue = std::mem::take(&mut self.retries.queues[Pass::Careful as usize]);
        if queue.is_empty() {
            return Ok(());
        }
        self.retries.tally[Pass::Careful as usize] += queue.len();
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
