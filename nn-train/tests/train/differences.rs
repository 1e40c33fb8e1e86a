//! Checks a gradient against central differences in f64, on `reference` and on `cpu`, and in f16.

use crate::{assert_close, cpu, grad, noise, reference, values};
use nn_host::{Backend, DType, Element, Result, Tensor};
use nn_train::{Var, no_grad};

const STEP: f64 = 1e-6;

/// Not generic, or the checks would be compiled again for each of hundreds of functions.
type Function<'a> = &'a dyn Fn(&[Var]) -> Result<Var>;

/// Checks the gradient of each input of `f`: with all of them wanted, with each alone, and with `f`
/// used twice, so that its kernels skip outputs and accumulate. Inputs lie between -1 and 1.
pub fn check(name: &str, shapes: &[&[usize]], f: Function) {
    check_f16(name, shapes, f);
    for backend in [reference(), cpu()] {
        let what = format!("{name} on {}", backend.name());
        let draw = |shape: &[usize], seed| noise(&backend, shape, seed).cast(DType::F64).unwrap();
        let inputs: Vec<Tensor> =
            shapes.iter().zip(1..).map(|(shape, seed)| draw(shape, seed)).collect();
        let constants: Vec<Var> = inputs.iter().map(Var::from).collect();
        let run = |inputs: &[Var]| f(inputs).unwrap_or_else(|error| panic!("{what}: {error}"));
        let weights = draw(run(&constants).shape(), 99);
        let loss = |inputs: &[Var]| run(inputs).mul(&weights).unwrap().sum(..).unwrap();

        let differences = |input: &Tensor| -> Vec<f64> {
            let original = values(input);
            let moved = |at: usize, by: f64| {
                let mut data = original.clone();
                data[at] += by;
                input.write(&data).unwrap();
                no_grad(|| values(loss(&constants).value())[0])
            };
            let slopes = (0..input.len())
                .map(|at| (moved(at, STEP) - moved(at, -STEP)) / (2.0 * STEP))
                .collect();
            input.write(&original).unwrap();
            slopes
        };
        let expected: Vec<Vec<f64>> = inputs.iter().map(differences).collect();

        let each_alone = (0..inputs.len()).map(|input| (Some(input), 1));
        for (only, uses) in [(None, 1), (None, 2)].into_iter().chain(each_alone) {
            let wanted =
                || (0..inputs.len()).filter(|&input| only.is_none_or(|only| only == input));
            let mut vars = constants.clone();
            wanted().for_each(|input| vars[input] = Var::parameter(inputs[input].clone()).unwrap());
            let total = (0..uses).map(|_| loss(&vars)).reduce(|a, b| a.add(b).unwrap()).unwrap();
            total.backward().unwrap_or_else(|error| panic!("{what}: {error}"));
            for input in wanted() {
                let gradient = vars[input].grad().unwrap();
                assert_eq!(gradient.shape(), shapes[input], "{what}");
                let got = values(&gradient.div(uses).unwrap());
                assert_close(
                    &format!("{what}, input {input}, used {uses} times"),
                    &got,
                    &expected[input],
                    1e-6,
                );
            }
        }
    }
}

/// Checks f16 against f64 on the same inputs. A gradient can reach an f16 result in f16, as it does
/// in the first pass, or in f32, as in the second, where `f` is also used twice.
fn check_f16(name: &str, shapes: &[&[usize]], f: Function) {
    let backend = cpu();
    let gradients = |dtype| -> Result<Vec<f64>> {
        let draw = |shape: &[usize], seed, dtype| {
            noise(&backend, shape, seed).cast(DType::F16)?.cast(dtype)
        };
        let inputs =
            shapes.iter().zip(1..).map(|(shape, seed)| Var::parameter(draw(shape, seed, dtype)?));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let y = f(&inputs)?;
        let dy = draw(y.shape(), 99, y.dtype())?;
        y.backward_with(&dy)?;
        f(&inputs)?.add(f(&inputs)?)?.mul(&dy)?.sum(..)?.backward()?;
        assert!(inputs.iter().all(|input| input.grad().unwrap().dtype() == dtype), "{name}");
        Ok(inputs.iter().flat_map(grad).map(|sum| sum / 3.0).collect())
    };
    let [got, want] = [DType::F16, DType::F64]
        .map(|dtype| gradients(dtype).unwrap_or_else(|error| panic!("{name}: {error}")));
    assert_close(&format!("{name} in f16"), &got, &want, 1e-2);
}

/// A constant beside a value. Floats take its dtype.
pub fn beside<T: Element>(x: &Var, data: &[T], shape: &[usize]) -> Tensor {
    let tensor = x.backend().from_slice(data, shape).unwrap();
    if tensor.dtype().is_float() { tensor.cast(x.dtype()).unwrap() } else { tensor }
}

macro_rules! each {
    ($shapes:expr, |$x:ident| $($body:expr),+ $(,)?) => {$(
        $crate::differences::check(stringify!($body), $shapes, &|$x| $body);
    )+};
}

/// [`check`], and also in f32 on each of these backends, where the backward pass must read
/// nothing back.
pub fn check_on_devices(devices: &[Backend], name: &str, shapes: &[&[usize]], f: Function) {
    check(name, shapes, f);
    let gradients = |backend: &Backend, dtype| -> Result<Vec<f64>> {
        let draw = |shape: &[usize], seed| noise(backend, shape, seed).cast(dtype);
        let inputs = shapes.iter().zip(1..).map(|(shape, seed)| Var::parameter(draw(shape, seed)?));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let y = f(&inputs)?;
        let before = backend.counters().readbacks;
        y.backward_with(&draw(y.shape(), 99)?)?;
        assert_eq!(backend.counters().readbacks, before, "{name}");
        Ok(inputs.iter().flat_map(grad).collect())
    };
    let want = gradients(&reference(), DType::F64).unwrap();
    for backend in devices {
        let what = format!("{name} on {}", backend.name());
        let got = gradients(backend, DType::F32).unwrap_or_else(|error| panic!("{what}: {error}"));
        assert_close(&what, &got, &want, 1e-4);
    }
}

macro_rules! each_on {
    ($devices:expr, $shapes:expr, |$x:ident| $($body:expr),+ $(,)?) => {$(
        $crate::differences::check_on_devices(&$devices, stringify!($body), $shapes, &|$x| $body);
    )+};
}
pub(crate) use {each, each_on};
