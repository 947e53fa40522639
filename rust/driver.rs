//! Runs a job on logits: chooses the vectors, and shares the instances among threads.

use std::ops::Range;

use crate::Stop;
use crate::kernels::Tally;
use crate::layout::{Job, Panel, Paneling, Plan};
use crate::simd::{InstructionSet, Task, Vector, dispatch};
use crate::team::Team;
use crate::worker::Worker;

/// The most logits that a thread takes at a time.
const CHUNK: usize = 1 << 20;
/// A tile of this many logits is shared among threads even if there are plenty, to stay interruptible.
const GIANT: usize = 1 << 24;

/// Fills the job's sinks, and returns how many instances each pass served.
///
/// # Safety
/// Every element that the job's members, axes and class count describe is readable. Each sink is
/// writable, overlaps nothing else, and has an element for each instance, or for each class of each,
/// or three for each member of each. So has each gradient, for each stored value of its member.
/// There is at least one class, and the labels and the mask have an entry for each instance.
pub unsafe fn run(job: &Job, cap: InstructionSet, team: &Team) -> Result<Tally, Stop> {
    if let Some(instance) = job.first_bad_label() {
        return Err(Stop::BadLabel(instance));
    }
    match job.in_float32 {
        // Short rows spend much of their time between loops, which wider tiles spread out, if there
        // are enough to repay their buffers. Each lane is an instance, so no result depends on this.
        true if job.classes <= 24 && job.instances() > 256 => {
            dispatch::<f32, 4, _>(cap, Run { job, team })
        }
        true => dispatch::<f32, 2, _>(cap, Run { job, team }),
        false => dispatch::<f64, 2, _>(cap, Run { job, team }),
    }
}

fn total(tallies: impl IntoIterator<Item = Tally>) -> Tally {
    tallies.into_iter().fold(Tally::default(), |a, b| std::array::from_fn(|i| a[i] + b[i]))
}

/// Made only by [`run`], whose contract it carries.
struct Run<'a> {
    job: &'a Job<'a>,
    team: &'a Team<'a>,
}

impl Task for Run<'_> {
    type Output = Result<Tally, Stop>;

    fn run<V: Vector>(self) -> Result<Tally, Stop> {
        let Run { job, team } = self;
        let (plan, instances) = (Plan::new::<V>(job), job.instances());
        let tile_size = plan.instances * job.members.len() * job.classes;
        let tiles = instances.div_ceil(plan.instances);
        // SAFETY: by the contract of `run`, and each instance goes to one worker.
        let worker = |team| unsafe { Worker::<V>::new(job, team) };
        let alone = |team| {
            let mut worker = worker(team)?;
            worker.work(0..instances).map(|()| worker.retries.tally)
        };
        if tile_size >= GIANT
            || (team.size() > 1
                && tiles < 2 * team.size()
                && tile_size >= CHUNK / 4
                && plan.blocks >= 4)
        {
            return alone(Some(team));
        }
        // Several chunks for each thread even out their pace.
        let most = if team.size() > 1 { tiles.div_ceil(8 * team.size()) } else { tiles };
        let chunk =
            (CHUNK / tile_size).max(16.min(GIANT / tile_size)).min(most).max(1) * plan.instances;
        let Some(shape) = Paneling::of::<V>(job, &plan) else {
            if instances <= chunk {
                return alone(None);
            }
            let workers = team.share(instances, chunk, || worker(None), Worker::work)?;
            return Ok(total(workers.iter().map(|worker| worker.retries.tally)));
        };
        let on_copies = |(panel, tally): &mut (Panel<V>, Tally), range: Range<usize>| {
            let copy = panel.job(job)?;
            // SAFETY: as above. The copy is readable as long as the panel lives.
            let mut worker = unsafe { Worker::<V>::new(&copy, None)? };
            range.clone().step_by(shape.instances).try_for_each(|first| {
                let part = first..range.end.min(first + shape.instances);
                // SAFETY: by the contract of `run`. It also holds for the copy, at these instances.
                unsafe { panel.fill(job, part.clone()) };
                worker.work(part)
            })?;
            *tally = total([*tally, worker.retries.tally]);
            Ok(())
        };
        let chunk = chunk.next_multiple_of(shape.instances);
        let start = || Ok((Panel::new(job, shape)?, Tally::default()));
        let panels = team.share(instances, chunk, start, on_copies)?;
        Ok(total(panels.iter().map(|(_, tally)| *tally)))
    }
}
