// Writes calls to log.txt and to the screen, until Enter is pressed.
using System.ServiceModel;
using LockMessages;

using var host = new ServiceHost(typeof(LockService));
host.Open();
Console.Error.WriteLine("serving; Enter stops");
Console.ReadLine();
