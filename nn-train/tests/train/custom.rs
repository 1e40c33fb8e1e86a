//! A plugin's own operation gets its gradient from `Var::custom`.

use nn_backend_reference::Reference;
use nn_host::{DType, Registry, Result};
use nn_plugin_api::sdk::{self, Call, Declaration, Definition, Flags, Open, Plugin};
use nn_train::Var;

struct Acme;

impl Plugin for Acme {
    const NAME: &'static str = "acme";
    const ABI_MINOR: u32 = 2;

    fn define(plugin: &mut Definition<Self>) {
        let like_x = |call: &Call| Ok(vec![(call.dtype(), *call.input(0)?.shape())]);
        let forward = Declaration::new("acme.softcap", "x", "y", like_x).required::<f64>("cap");
        plugin.custom(forward, DType::F64, Flags::NONE, |_, call| {
            let cap = call.param::<f64>("cap")?;
            for (y, x) in call.write::<f64>(0)?.iter_mut().zip(call.read::<f64>(0)?) {
                *y = cap * (x / cap).tanh();
            }
            Ok(())
        });
        let backward = Declaration::new("acme.softcap_backward", "y, dy", "dx", like_x);
        plugin.custom(backward.required::<f64>("cap"), DType::F64, Flags::NONE, |_, call| {
            let cap = call.param::<f64>("cap")?;
            let pairs = call.read::<f64>(0)?.iter().zip(call.read::<f64>(1)?);
            for (dx, (y, dy)) in call.write::<f64>(0)?.iter_mut().zip(pairs) {
                *dx = dy * (1.0 - (y / cap).powi(2));
            }
            Ok(())
        });
    }

    fn open(_: &Open) -> sdk::Result<Self> {
        Ok(Self)
    }
}

fn softcap(x: &Var, cap: f64) -> Result<Var> {
    let call = x.value().backend().call_custom("acme.softcap");
    let y = call.input(x.value()).param("cap", cap).tensor()?;
    Var::custom("acme.softcap", y.clone(), [x], [&y], move |dy, [y]| {
        let call = dy.backend().call_custom("acme.softcap_backward");
        Ok([Some(call.inputs([&y, dy]).param("cap", cap).tensor()?)])
    })
}

#[test]
fn the_gradient_of_an_own_operation_agrees_with_finite_differences() -> Result<()> {
    let backend =
        Registry::empty().with_plugin::<Acme>().with_plugin::<Reference>().open("acme")?;
    let loss = |x: &Var| softcap(&x.mul(x)?, 2.0)?.exp();
    for at in [-1.5, 0.3, 2.0] {
        let var = |value: f64| Var::parameter(backend.tensor(&[value])?);
        let x = var(at)?;
        loss(&x)?.backward()?;
        let near = |step: f64| loss(&var(at + step)?)?.value().item::<f64>();
        let slope = (near(1e-6)? - near(-1e-6)?) / 2e-6;
        let gradient = x.grad().unwrap().item::<f64>()?;
        assert!((gradient - slope).abs() < 1e-7, "{gradient} and {slope} at {at}");
    }
    assert_eq!(backend.counters().custom["acme.softcap_backward"], 3);
    Ok(())
}
