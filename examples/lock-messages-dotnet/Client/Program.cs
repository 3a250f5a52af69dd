// Calls both operations for each line typed.
using LockMessages;
using Waypost.ServiceModel;

var endpoint = ServiceConfiguration.OfProgram().WithWaypostDefaults().Client(nameof(ILockService));
var service = new ChannelFactory<ILockService>(endpoint).CreateChannel();
Console.Error.WriteLine($"type lines for {endpoint.Address}");
while (Console.ReadLine() is { } line)
{
    var now = DateTime.Now;
    service.SendLockMessage(line, now);
    service.SendToOutputWindow(line, now);
}
