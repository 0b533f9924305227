// A real Arm NN program: inferring COUNT GAP_US [timeline-off] [one-cpu] [wait] [file=PATH] [json=PATH] [width=N]
// It prints its monotonic clock before and after the inferences. With `wait`, it also prints
// "waiting" and reads a line before the first, and after half of them.
#include <armnn/ArmNN.hpp>
#include <sched.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>

using namespace armnn;

static void print_clock() { std::cout << std::chrono::steady_clock::now().time_since_epoch().count() << std::endl; }

// Waits until Arm NN's other threads sleep. If they fall behind, it runs out of buffers and throws.
static void settle() {
    for (int calm = 0; calm < 2;) {
        int running = 0;
        for (auto &task : std::filesystem::directory_iterator("/proc/self/task")) {
            std::string stat;
            std::getline(std::ifstream(task.path() / "stat"), stat);
            running += stat.find(") R ") != std::string::npos;
        }
        calm = running > 1 ? 0 : calm + 1;
        if (!calm) usleep(200);
    }
}

int main(int count, char **words) {
    std::map<std::string, std::string> flags;
    for (int at = 3; at < count; at++) {
        std::string word = words[at];
        flags[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
    }
    if (flags.count("one-cpu")) {
        cpu_set_t cpus = {};
        CPU_SET(sched_getcpu(), &cpus);
        sched_setaffinity(0, sizeof cpus, &cpus);
    }
    IRuntime::CreationOptions options;
    options.m_ProfilingOptions.m_EnableProfiling = true;
    options.m_ProfilingOptions.m_TimelineEnabled = !flags.count("timeline-off");
    options.m_ProfilingOptions.m_FileOnly = flags.count("file");
    options.m_ProfilingOptions.m_OutgoingCaptureFile = flags["file"];
    IRuntimePtr runtime = IRuntime::Create(options);
    settle();  // Create returns once acknowledged, before "timeline on" is obeyed

    unsigned width = flags.count("width") ? std::stoul(flags["width"]) : 256;
    TensorInfo shape(TensorShape({1, width}), DataType::Float32);
    INetworkPtr network = INetwork::Create();
    IConnectableLayer *layers[] = {
        network->AddInputLayer(0, "in"),
        network->AddActivationLayer(ActivationDescriptor(), "squash"),
        network->AddSoftmaxLayer(SoftmaxDescriptor(), "pick"),
        network->AddFloorLayer("round"),
        network->AddOutputLayer(0, "out"),
    };
    for (int at = 0; at < 4; at++) {
        layers[at]->GetOutputSlot(0).Connect(layers[at + 1]->GetInputSlot(0));
        layers[at]->GetOutputSlot(0).SetTensorInfo(shape);
    }
    NetworkId id;
    runtime->LoadNetwork(id, Optimize(*network, {Compute::CpuRef}, runtime->GetDeviceSpec()));
    runtime->GetProfiler(id)->EnableProfiling(flags.count("json"));

    std::vector<float> in(width, 0.5), out(width);
    print_clock();
    for (long total = atol(words[1]), run = 0; run < total; run++) {
        if (flags.count("wait") && (run == 0 || run == total / 2)) {
            std::cout << "waiting" << std::endl;
            std::cin.ignore(100, '\n');
        }
        runtime->EnqueueWorkload(id, {{0, ConstTensor(shape, in.data())}}, {{0, Tensor(shape, out.data())}});
        atol(words[2]) ? usleep(atol(words[2])) : sched_yield();
        if (atol(words[2])) settle();
    }
    print_clock();
    if (flags.count("json")) {
        std::ofstream report(flags["json"]);
        runtime->GetProfiler(id)->Print(report);
    }
}
