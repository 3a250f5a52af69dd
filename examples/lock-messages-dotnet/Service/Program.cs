// Writes calls to log.txt and to the screen, until Ctrl-C.
using LockMessages;
using Waypost.ServiceModel;

using var stop = new CancellationTokenSource();
Console.CancelKeyPress += (_, press) =>
{
    press.Cancel = true;
    stop.Cancel();
};

using var host = new ServiceHost(new LockService()) { Configuration = ServiceConfiguration.OfProgram().WithWaypostDefaults() };
Console.Error.WriteLine("serving; Ctrl-C stops");
await host.RunAsync(stop.Token);
