//! Runs the steps of a recipe on one matrix's arrays.

use std::borrow::Cow;
use std::mem::take;

use gpu_core::pieces;

use super::householder;
use super::transfer::TILE;
use super::triangle::{Triangle, norm};
use crate::routine::recipe::{Fill, Marking, Part, Step};
use crate::{Shape, Strides};

impl Part {
    fn at(self, row: usize, column: usize) -> usize {
        self.offset + self.strides.index(0, row, column)
    }

    /// Whether its columns are whole, and follow each other from the start of its array.
    fn is_plain(self) -> bool {
        self.offset == 0 && self.strides.scalars(self.shape) == self.plain().strides.scalars(self.shape)
    }

    fn plain(self) -> Self {
        Self { offset: 0, strides: Strides::column_major(self.shape), ..self }
    }

    /// Calls `visit` on each row and column.
    fn each(self, mut visit: impl FnMut(usize, usize)) {
        for columns in pieces(0..self.shape.columns, TILE) {
            for rows in pieces(0..self.shape.rows, TILE) {
                columns.clone().for_each(|j| rows.clone().for_each(|i| visit(i, j)));
            }
        }
    }

    fn gather(self, array: &[f64]) -> Cow<'_, [f64]> {
        if self.is_plain() {
            return array[..self.shape.len()].into();
        }
        let mut columns = vec![0.0; self.shape.len()];
        self.each(|i, j| columns[self.plain().at(i, j)] = array[self.at(i, j)]);
        columns.into()
    }

    /// Lets `work` make its columns, which start as those of `from`, or as anything if there is none.
    fn update(
        self,
        arrays: &mut [Vec<f64>],
        from: Option<Part>,
        work: impl FnOnce(&mut [f64], &mut [Vec<f64>]),
    ) {
        let mut own = take(&mut arrays[self.array]);
        let mut apart = if self.is_plain() { Vec::new() } else { vec![0.0; self.shape.len()] };
        match from {
            Some(from) if from == self && self.is_plain() => {}
            Some(from) if from == self => self.each(|i, j| apart[self.plain().at(i, j)] = own[self.at(i, j)]),
            Some(from) => {
                let (to, source) = (if self.is_plain() { &mut own } else { &mut apart }, &arrays[from.array]);
                self.each(|i, j| to[self.plain().at(i, j)] = source[from.at(i, j)]);
            }
            None => {}
        }
        if self.is_plain() {
            work(&mut own[..self.shape.len()], arrays);
        } else {
            work(&mut apart, arrays);
            self.each(|i, j| own[self.at(i, j)] = apart[self.plain().at(i, j)]);
        }
        arrays[self.array] = own;
    }

    fn column(self, j: usize) -> std::ops::Range<usize> {
        self.at(0, j)..self.at(self.shape.rows, j)
    }
}

pub(super) fn run(step: Step, arrays: &mut [Vec<f64>]) {
    let distinct = "a step's parts are of different arrays";
    match step {
        Step::Copy { from, to, fill } => copy(from, to, fill, arrays),
        Step::Factor { h, .. } | Step::Apply { c: h, .. } if h.shape.is_empty() => {}
        Step::Factor { mut a, h, tau, .. } => {
            // No recipe reads A again, so H can take its memory.
            if a.is_plain() && arrays[a.array].len() == arrays[h.array].len() && h.is_plain() {
                arrays.swap(a.array, h.array);
                a = h;
            }
            h.update(arrays, Some(a), |columns, arrays| {
                householder::factor(columns, h.shape.rows, &mut arrays[tau.array]);
            })
        }
        Step::Apply { h, tau, c, transposed, identity } => {
            c.update(arrays, (!identity).then_some(c), |columns, arrays| {
                let rows = c.shape.rows;
                if identity {
                    columns.fill(0.0);
                    columns
                        .iter_mut()
                        .step_by(rows + 1)
                        .take(c.shape.reflectors())
                        .for_each(|one| *one = 1.0);
                }
                householder::apply(
                    &h.gather(&arrays[h.array]),
                    rows,
                    &arrays[tau.array],
                    columns,
                    transposed,
                    identity,
                );
            })
        }
        Step::Judge { r, notes, work, status, rcond } => {
            let [entries, notes, work, status] =
                arrays.get_disjoint_mut([r, notes, work, status].map(|part| part.array)).expect(distinct);
            status[0] =
                f64::from(Triangle { entries, stride: r.strides.column, notes }.judge(work, rcond) as i32);
        }
        Step::Solve { r, notes, x, transposed } => {
            let [entries, notes, sides] =
                arrays.get_disjoint_mut([r.array, notes.array, x.array]).expect(distinct);
            let triangle = Triangle { entries, stride: r.strides.column, notes };
            (0..x.shape.columns).for_each(|j| triangle.solve(&mut sides[x.column(j)], transposed));
        }
        Step::Norm { x, to, status, factor } => {
            let factor = if arrays[status.array][0] == 0.0 { factor } else { f64::NAN };
            for j in 0..x.shape.columns {
                arrays[to.array][j] = factor * norm(&arrays[x.array][x.column(j)]);
            }
        }
        Step::Packed { .. } => unreachable!("the host's recipes have no such step"),
    }
}

fn copy(from: Part, to: Part, Fill { upper, diagonal, marks }: Fill, arrays: &mut [Vec<f64>]) {
    let (mut own, Shape { rows, columns, .. }) = (take(&mut arrays[to.array]), from.shape);
    let is_negative = |marks: Part, line: usize| {
        line < marks.shape.reflectors() && arrays[marks.array][marks.at(line, line)].is_sign_negative()
    };
    to.each(|i, j| {
        let is_inside = i < rows && j < columns && !(upper && i > j);
        let x = match is_inside {
            true if from.array == to.array => own[from.at(i, j)],
            true => arrays[from.array][from.at(i, j)],
            false if i == rows + j => diagonal,
            false => 0.0,
        };
        own[to.at(i, j)] = match marks {
            Some((Marking::RowSigns, marks)) if is_inside && is_negative(marks, i) => -x,
            Some((Marking::ColumnSigns, marks)) if is_inside && is_negative(marks, j) => -x,
            Some((Marking::Status, status)) if arrays[status.array][0] != 0.0 => f64::NAN,
            _ => x,
        };
    });
    arrays[to.array] = own;
}
