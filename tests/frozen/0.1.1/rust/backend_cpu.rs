//! nn-backend-cpu.

use nn_backend_cpu::Cpu;

implement!(Cpu => Send);
