// The benchmark's WCF programs, under Mono, for the node in WAYPOST_DATA. Each prints a line once it is ready.
//
//   send ADDRESS    calls a proxy with each line of standard input, and waits for each call as a proxy does
//   receive QUEUE   hosts a service that prints each call's text as a line, until SIGTERM
using System.ServiceModel;
using Mono.Unix;
using Mono.Unix.Native;
using Waypost.Wcf;
using WcfDriver;

// Has both paths compiled before the clock starts.
using (Host("warm-up", TextWriter.Null))
{
    Send("warm-up", new StringReader(new('\n', 200)));
    SpinWait.SpinUntil(() => new Waypost.Messaging.MessageQueue("warm-up").GetCount() == 0);
}

using var terminate = new UnixSignal(Signum.SIGTERM);
Console.WriteLine("ready");
if (args[0] == "send")
{
    Send(args[1], Console.In);
}
else
{
    using var host = Host(args[1], Console.Out);
    terminate.WaitOne();
}

static WaypostBinding Binding() => new() { MaxReceivedMessageSize = 2 << 20, TimeToLive = TimeSpan.MaxValue };

static string Address(string queue) => queue.Contains(":") ? queue : $"net.msmq://localhost/private/{queue}";

static void Send(string address, TextReader lines)
{
    var printer = new ChannelFactory<IPrinter>(Binding(), Address(address)).CreateChannel();
    while (lines.ReadLine() is { } line)
    {
        printer.Print(line);
    }
}

static ServiceHost Host(string queue, TextWriter output)
{
    var host = new ServiceHost(new Printer(output));
    host.AddServiceEndpoint(typeof(IPrinter), Binding(), Address(queue));
    host.Open();
    return host;
}

namespace WcfDriver
{
    [ServiceContract]
    public interface IPrinter
    {
        [OperationContract(IsOneWay = true)]
        void Print(string line);
    }

    [ServiceBehavior(InstanceContextMode = InstanceContextMode.Single)]
    public sealed class Printer(TextWriter output) : IPrinter
    {
        public void Print(string line) => output.WriteLine(line);
    }
}
