use super::*;
use nn_host::Out;
use nn_host::params::Pool2d;

/// The lines of the calls of an operation.
fn lines(graph: &Graph, op: &str) -> Vec<String> {
    let listing = graph.optimized().to_string();
    listing.lines().filter(|line| line.contains(&format!("= {op}("))).map(Into::into).collect()
}

#[test]
fn images_stay_channels_last_between_convolutions() {
    let backend = cpu();
    let (w, norm) = (normal(&backend, &[4, 4, 3, 3], 9).mul(0.2).unwrap(), statistics(&backend, 4));
    let net = |[x]: [&Tensor; 1]| {
        let y = frozen(&x.conv2d(&w, None, padded())?, &norm)?;
        y.relu_()?;
        let y = y.max_pool2d(Pool2d::new([2, 2], [2, 2]))?;
        let both = Tensor::cat([&y, &y.conv2d(&w, None, padded())?.add(&y)?], 1)?;
        Ok([both.slice(1, 2..6)?.conv2d(&w, None, padded())?, both.mean([2, 3])?])
    };
    let expected = Some("copy conv2d batch_norm relu max_pool2d conv2d add cat conv2d mean");
    let mut graph = check((Pass::ImageOrder, &backend, &[&w]), [&[2, 4, 6, 10]], expected, net);
    for op in ["batch_norm", "relu"] {
        assert_eq!(lines(&graph, op)[0].matches("{240, 1, 40, 4}").count(), 2, "{op}");
    }
    assert_eq!(lines(&graph, "add")[0].matches("{60, 1, 20, 4}").count(), 3);
    assert!(lines(&graph, "conv2d").iter().all(|line| line.contains("[4, 4, 3, 3]{1, 4, 48, 16}")));

    let x = normal(&backend, &[2, 4, 6, 10], 0);
    for (found, expected) in graph.run([&x]).unwrap().iter().zip(net([&x]).unwrap()) {
        assert_eq!(found.strides(), expected.strides());
    }
}

#[test]
fn a_buffer_stays_where_a_view_cannot_follow() {
    let backend = cpu();
    let setting = (Pass::ImageOrder, &backend, &[][..]);
    let shapes: [&[usize]; 2] = [&[2, 4, 3, 5], &[4, 4, 3, 3]];
    let w = normal(&backend, shapes[1], 9).mul(0.2).unwrap();
    let check = |expected, tail: &dyn Fn(Tensor) -> Result<Tensor>| {
        let net = |[x, w]: [&Tensor; 2]| Ok([tail(x.conv2d(w, None, padded())?)?]);
        let [x, w] = shapes.map(|shape| normal(&backend, shape, 0));
        let found = check(setting, shapes, Some(expected), net).run([&x, &w]).unwrap();
        assert_eq!(found[0].strides(), net([&x, &w]).unwrap()[0].strides());
    };
    check("copy conv2d", &Ok);
    check("copy conv2d neg copy", &|y| y.neg());
    check("copy conv2d neg copy conv2d add", &|y| {
        let y = y.neg()?;
        y.conv2d(&w, None, padded())?.view([2, 60])?.add(&y.view([2, 60])?)
    });
    check("copy conv2d softmax", &|y| y.view([2, 60])?.softmax(1));
    check("copy conv2d sum", &|y| y.as_strided(&[7, 3], &[4, 2], 11)?.sum(1));
}

#[test]
fn gradients_and_writes_in_place_agree() {
    let backend = cpu();
    let shapes: [&[usize]; 2] = [&[2, 4, 3, 5], &[4, 4, 3, 3]];
    let step = |[x, w]: [&Tensor; 2]| {
        let w = &w.mul(0.2)?;
        let y = x.conv2d(w, None, padded())?;
        y.slice(1, 1..3)?.mul_(0.5)?;
        x.add_(&y)?;
        let dy = x.conv2d(w, None, padded())?.tanh()?;
        let outputs = [Out::Accumulate(&y, 1.0), Out::New, Out::Skip];
        let [_, dw, _] = dy.conv2d_backward(Some(x), Some(w), padded(), outputs)?;
        Ok([dw.unwrap(), y.view([2, 4, 15])?.transpose()?.exp()?, dy])
    };
    for recorder in [Recorder::new().passes([Pass::ImageOrder]), Recorder::new()] {
        let graph = replayed(&recorder, &backend, shapes, step);
        assert!(graph.optimized().to_string().contains("{60, 1, 20, 4}"));
    }
}
