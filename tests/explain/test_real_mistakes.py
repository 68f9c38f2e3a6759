"""Mistakes that the real torch and Python refuse, explained from the tracebacks that they print."""

import json
import sys

import pytest
from packaging.specifiers import SpecifierSet

from gpudoctor.causes.signatures.releases import requirements
from tests.explain.logs import root_of
from tests.support import run

pytestmark = pytest.mark.real

# One process runs them all, as importing torch takes seconds.
RUNNER = """\
import contextlib, copy, io, json, os, sys
import torch
from torch import nn, ones, tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

os.chdir(sys.argv[1])
linear, logs = nn.Linear(3, 2), {}
for number, statement in enumerate(sys.argv[2:]):
    path = os.path.abspath(f"job{number}.py")
    with open(path, "w") as script:
        script.write(statement)
    try:
        exec(compile(statement, path, "exec"))
    except Exception as error:
        error.__traceback__ = error.__traceback__.tb_next
        with contextlib.redirect_stderr(io.StringIO()) as log:
            sys.excepthook(type(error), error, error.__traceback__)
        logs[statement] = log.getvalue()
print(json.dumps(logs))
"""
FINDER = """\
import importlib.metadata, json, pkgutil, sys

def exists(name):
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True

print(json.dumps([importlib.metadata.version(sys.argv[1]), {name: exists(name) for name in sys.argv[2:]}]))
"""

MISTAKES = [
    ("nn.Embedding(3, 2)(tensor([5]))", "vocabulary's size"),
    ("cross_entropy(ones(1, 3), tensor([5]))", "labels run from 0"),
    ("cross_entropy(ones(1, 3), tensor([1.0]))", ".long()"),
    ("ones(2, requires_grad=True).backward()", ".mean()"),
    ("ones(2).bfloat16().numpy()", ".float()"),
    ("ones(2, 3)[tensor([1.0])]", ".long()"),
    ("ones(2).gather(0, ones(1))", ".long()"),
    ("tensor([1, 2]).softmax(0)", "input with .float()"),
    ("tensor([1, 2]).mean()", "input with .float()"),
    ("torch.relu(ones(2).numpy())", "from_numpy"),
    ("torch.relu(ones(2, 2).max(0))", "Take the tensor out"),
    ("nn.Linear(1, 1).state_dict()(1)", "load_state_dict"),
    ("nn.BCEWithLogitsLoss()(ones(2, 1), ones(2))", "unsqueeze or squeeze"),
    ("nn.Conv2d(1, 1, 1)(ones(2, 2))", "unsqueeze(0)"),
    ("nn.BatchNorm2d(1)(ones(2, 2))", "unsqueeze(0)"),
    ("ones(2).to_sparse().cumsum(0)", ".to_dense()"),
    ("nn.MaxPool2d(2)(ones(1, 1, 1))", "larger input"),
    ("nn.Conv1d(1, 1, 3)(ones(1, 1))", "larger input"),
    ("nn.ModuleList()(1)", "Loop over"),
    ("torch.linalg.cholesky(torch.zeros(2, 2))", "identity"),
    ("ones(2).sum(1)", "fewer axes"),
    ("ones(2, 3).t().view(6)", '"Use .reshape(...) instead"'),
    ("linear(ones(4, 5))", "takes 3 features, and got 5"),
    ("ones(2, 3) @ ones(2, 3)", "3 columns was multiplied by one of 2 rows"),
    ("nn.Conv2d(3, 1, 1)(ones(1, 4, 8, 8))", "convert('RGB')"),
    ("nn.Conv2d(3, 1, 1)(ones(1, 8, 8, 3))", "movedim"),
    ("nn.Conv1d(5, 1, 1)(ones(1, 8, 9))", "in_channels to 8"),
    ("ones(3) + ones(4)", "sizes 3 and 4 on axis 0"),
    ("nn.MSELoss()(ones(3, 2), ones(3))", "outputs and labels"),
    ("batch, length = ones(2).shape", "fewer axes"),
    ("cross_entropy(ones(9, 3), tensor([1, 1]))", "9 outputs for 2 labels"),
    ("cross_entropy(ones(1, 3), tensor([1]), weight=ones(2))", "class weights"),
    ("ones(10).view(-1, 4)", "10 elements cannot take the shape [-1, 4]"),
    ("torch.cat([ones(2, 3), ones(3, 4)])", "joined"),
    ("nn.GRU(2, 3)(ones(1, 4, 2), ones(1, 5, 3))", "hidden state"),
    ("nn.LSTM(2, 3)(ones(1, 4, 5))", "input_size to 5"),
    ("nn.LSTM(2, 3)(ones(1, 1, 4, 2))", "batch_first"),
    ("nn.BatchNorm1d(3)(ones(2, 4))", "normalization layer"),
    ("nn.LayerNorm(3)(ones(2, 4))", "normalization layer"),
    ("linear(ones(3).double())", "float64"),
    ("linear(ones(3).byte())", "/ 255"),
    ("linear(ones(3).half())", "autocast"),
    ("nn.Conv1d(1, 1, 1, bias=False)(ones(1, 2).long())", "integer tensor met"),
    ("nn.BCELoss()(ones(2) * 3, ones(2))", "BCEWithLogitsLoss"),
    ("nn.MSELoss(ones(2), ones(2))", "built first"),
    ("tensor([ones(2), ones(2)])", "torch.stack"),
    ("tensor(1)[0]", ".item()"),
    ("torch.from_numpy(ones(3).numpy()[::-1])", "copy()"),
    ("torch.optim.SGD([linear.weight * 2], lr=1)", "only a copy"),
    ("linear.weight = ones(2)", "nn.Parameter"),
    ("nn.Sequential([linear])", "*layers"),
    ("json.dumps(ones(2))", "tolist"),
    ("copy.deepcopy(linear(ones(3)))", "Detach"),
    ("1 - ones(2).bool()", "`~`"),
    ("linear(torch.inference_mode()(ones)(3))", "no_grad"),
    ("torch.device('gpu')", "'cuda:0'"),
    ("torch.stft(ones(99), 8)", "return_complex=True"),
    ("torch.save(1, 'a.pt'); torch.jit.load('a.pt')", "Read it with torch.load"),
    ("linear.load_state_dict(nn.DataParallel(linear).state_dict())", "removeprefix('module.')"),
    ("nn.DataParallel(linear).load_state_dict(linear.state_dict())", "before the model is wrapped"),
    ("linear.load_state_dict({'epoch': 1, 'model_state_dict': 1})", "checkpoint['model_state_dict']"),
    ("linear.load_state_dict(nn.Linear(3, 4).state_dict())", "weight has another size"),
    ("linear.load_state_dict({'other': 1})", "strict=False"),
    ("linear.load_state_dict(linear)", "whole model or a path"),
    ("tensor([[1], [1, 2]])", "Pad or truncate"),
    ("tensor(['a'])", "class numbers"),
    ("DataLoader([1])[0]", "next(iter(loader))"),
    ("nn.utils.rnn.pack_padded_sequence(ones(3, 2), [1, 2])", "enforce_sorted=False"),
    ("nn.utils.rnn.pack_padded_sequence(ones(3, 2), [1, 0])", "empty sequence"),
    ("linear(ones(3), labels=1)", "computes no loss"),
    ("ones(2, 3)[ones(3).bool()]", "x[:, mask]"),
    ("ones(1, 1, 2).expand(2, 2)", "spare axes"),
    ("a, b = tensor(1)", "one name"),
    ("torch.relu(linear)", "call it on its input"),
    ("nn.Conv1d(1, 1, 1)([1])", "must be an int"),
    ("{1: 2}[tensor(1)]", ".item()"),
    ("len(DataLoader)", "in place of an instance"),
    ("json()", "module is called"),
    ("(1, 2)()", "class tuple is called"),
    ("len(1)", "sequence is expected there, but the value is of the class int"),
    ("range(1.5)", "divide with //"),
    ("super(nn.ReLU, linear)", "without arguments"),
    ("object().parameters()", "nn.Module"),
    ("nn.Linear.bird", "If Linear is a library's class"),
    ("torch.stack([])", "Print the length"),
    ("nn.Linnear", "spelling"),
    ("absent_bird", "Define or import `absent_bird`"),
    ("linear.bird", "correct the name `bird`"),
    ("None.shape", "cv2.imread"),
    ("mask = None; mask[0]", "`mask` is None"),
    ("linear.parameters.shape", "call it"),
    ("(lambda size: 1)()", "Pass 'size'"),
    ("(lambda: 1)(2)", "parameters"),
    ("a, b = 1, 2, 3", "number of values"),
    ("{}['mask']", "add 'mask'"),
    ("[][0]", "Print the length"),
    ("1 / 0", "divisor"),
    ("[1]['a']", "used there as a dict"),
    ("1 < '1e-4'", "still text"),
    ("assert linear is None", "`assert linear is None`"),
    ("raise ValueError('unknown split')", "raised this itself"),
    ("linear.bias.grad.norm()", "`linear.bias.grad` is None"),
    ("batch = {'x': {}}; print(batch['x']['mask'])", "keys of `batch['x']`"),
    ("sizes = (); sizes[0]", "length of `sizes`"),
    ("sizes = (); print(sys.argv[0], sizes[0])", "length of the value"),
    ("linear.weight.astype(int)", "`linear.weight` is a tensor"),
    ("loss = 0; loss.backward()", "`loss` is a plain number"),
    ("__import__('argparse').Namespace().folds", "Add the option --folds"),
    ("os.fspath(None)", "option or variable that gives that path"),
    ("linear(ones(3), 1)", "parameters"),
    ("linear()", "Pass 'input'"),
    ("nn.Dropout(2)", "It failed in torch"),
    ("int('size')", "no number"),
    ("open('out/a.txt', 'w')", "the folder for out/a.txt does not exist"),
    ("__import__('numpy').save('out/a.npy', [1])", "os.makedirs"),
    ("open('out/a.txt', 'rb')", "the file out/a.txt does not exist"),
    ("open('~/a.txt', 'w')", "expanduser"),
    ("{[1]: 2}", "make it a tuple"),
    ("' '.join([1])", "map(str"),
    ("first, second = linear", "assign it to one name"),
    ("array = ones(1).numpy(); array.bird", "`array` should not be of the class numpy.ndarray"),
    ("torch.linalg.inv(ones(2, 2))", "identity"),
    ("__import__('numpy').vstack([[1], [1, 2]])", "Correct the shapes"),
    ("raise ValueError(f'unknown {splt}')", "Define or import `splt`"),
    ("max([])", "Print the length"),
    ("ones(2).topk(5)", "Lower k"),
    ("ones(2, 2).permute(0, 2, 1)", "number of axes"),
    ("torch.einsum('abc->a', ones(2))", "number of axes"),
    ("nn.MultiheadAttention(5, 2)", "multiple of"),
    ("nn.MultiheadAttention(2, 1)(*[ones(3, 1, 2)] * 3, attn_mask=ones(2, 2))", "batch_first"),
    ("DataLoader([1], sampler=[0], shuffle=True)", "shuffle=False"),
    ("DataLoader([1], prefetch_factor=2)", "num_workers above 0"),
    ("DataLoader([1], persistent_workers=True)", "num_workers above 0"),
    ("torch.utils.data.random_split([1, 2], [2, 2])", "fractions"),
    ("torch.optim.lr_scheduler.StepLR(torch.optim.SGD(linear.parameters()), 1, last_epoch=3)", "last_epoch=-1"),
    ("__import__('multiprocessing.reduction').reduction.ForkingPickler.dumps(linear(ones(3)))", "Detach it"),
    ("__import__('random').sample([1], 2)", "Draw fewer"),
    ("__import__('random').randint(0, -3)", "Draw fewer"),
    ("__import__('numpy').random.randint(2, 1)", "Draw fewer"),
    ("__import__('numpy').load(sys.executable)", "allow_pickle=True"),
    ("open(sys.executable, encoding='utf-8').read()", "'rb'"),
    ("open('.')", "is a folder"),
    ("open('a' * 300)", "255 bytes"),
    ("json.loads('{}\\n{}')", "on each line"),
    ("json.loads('{\"a')", "cut short"),
    ("'a' + 1", "types fit"),
    ("next(iter([]))", "used up"),
    ("ones(2).narrow(0, 0, 3)", "Correct the shapes"),
    ("__import__('numpy').concatenate([])", "no data was found"),
    ("os.environ.pop('DISPLAY', None); os.environ['DISPLAY']", "xvfb-run"),
    ("os.environ['BIRD_ROOT']", "variable BIRD_ROOT, which is not set"),
    ("(lambda: (os.getcwd(), (os := 1)))()", "imports or assigns `os` further down"),
    ("torch.optim.Adam(linear.parameters(), lr='1e-4')", "still text"),
    ("1.0 - ones(1).item", "in place of its result"),
    ("ones(1).scatter(0, tensor([9]), 1)", "Print the length"),
    ("import pickle; pickle.loads(pickle.dumps('a' * 99)[:50])", "cut short"),
    ("ones(3).gather(0, tensor([-100]))", "labels that a loss ignores"),
    ("torch.backedns", "spelling"),
    ("torch.zeroes", "spelling"),
    ("ones(10)[tensor([10])]", "ids start at 1"),
    ("torch.cat([[1]])", "torch.as_tensor"),
    ("ones(2, 2).gather(0, ones(2, 3).long())", "Correct the shapes"),
    ("linear(ones(3)).backward(ones(3))", "Correct the shapes"),
    ("DataLoader([1], num_workers=-1)", '"use num_workers=0 to disable multiprocessing"'),
]
CHANGES = [
    ("iter(DataLoader([1])).next()", "next(iterator)"),
    ("torch.solve(1, 2)", "replacement"),
    ("torch.irfft", 'Use torch.fft.irfft instead, or run `python -m pip install "torch<1.8"`'),
    ("torch.some_new_name", "pip install -U torch"),
    ("from torch._six import inf", '"torch<2"'),
    ("from torch._utils import _accumulate", '"torch<2.3"'),
    ("torch.optim.lr_scheduler.ReduceLROnPlateau(None, verbose=True)", "drop that argument"),
    ("torch.optim.lr_scheduler.LRScheduler(None, -1, False)", '"torch<2.7"'),
]


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    statements = [statement for statement, _ in MISTAKES + CHANGES]
    return json.loads(run([sys.executable, "-c", RUNNER, tmp_path_factory.mktemp("jobs"), *statements]).out)


@pytest.mark.parametrize(("statement", "words"), MISTAKES)
def test_a_mistake_has_its_cure_and_its_line(logs, statement, words):
    root = root_of(logs[statement])
    assert root.cause == "program-error"
    assert words in f"{root.summary}. {root.fix}"
    assert ".py:1" in root.fix


@pytest.mark.parametrize(("statement", "words"), CHANGES)
def test_code_for_another_torch_is_told_which(logs, statement, words):
    root = root_of(logs[statement])
    assert root.cause == "missing-package"
    assert words in root.fix


@pytest.mark.parametrize("package", ["torch", "numpy", "networkx", "typing_extensions"])
def test_the_version_ranges_hold_for_the_installed_release(package):
    ranges = {name: versions for name, (of, versions) in requirements().items() if of == package and "(" not in name}
    version, found = json.loads(run([sys.executable, "-c", FINDER, package, *ranges]).out)
    assert found
    assert found == {name: SpecifierSet(versions).contains(version) for name, versions in ranges.items()}
