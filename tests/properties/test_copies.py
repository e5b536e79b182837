import pickle

import bayescore
from properties.property_answers import answers, assert_same_bits, criteria, flattened
from properties.property_cases import CASES, brief_fit, each_case


@each_case()
def test_a_file_and_a_pickle_give_the_same_bits_from_every_method(name, tmp_path):
    case, model = CASES[name], brief_fit(name)

    def everything(model):
        return answers(model, case.data(seed=1)) | dict(flattened(criteria(model, case.data())))

    expected = everything(model)
    bayescore.save(model, tmp_path / "model")
    assert_same_bits(everything(bayescore.load(tmp_path / "model")), expected, "from a file")
    assert_same_bits(everything(pickle.loads(pickle.dumps(model))), expected, "from a pickle")
